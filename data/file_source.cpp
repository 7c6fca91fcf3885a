#include "data/file_source.h"

#include <fmt/format.h>

#include <algorithm>

#include "data/samples.h"
#include "easgd/base/file.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

constexpr std::string_view kWorkerMark = "{worker}";

}  // namespace

bool names_a_worker(const std::string& pattern) {
  return pattern.find(kWorkerMark) != std::string::npos;
}

std::string for_worker(std::string pattern, const std::string& worker) {
  while (names_a_worker(pattern))
    pattern.replace(pattern.find(kWorkerMark), kWorkerMark.size(), worker);
  return pattern;
}

void FileSource::expand(const FileEntry& match, bool is_named,
                        std::vector<std::string>& paths) const {
  if (!is_named && is_marker(match.path)) return;
  if (!match.is_folder) {
    if (is_named || match.size > 0) paths.push_back(match.path);
    return;
  }
  for (const FileEntry& part : reading_.catalog->parts_in(match.path)) paths.push_back(part.path);
}

void FileSource::add_matches(const std::string& marked, const std::string& worker,
                             std::vector<std::string>& paths) const {
  const std::string pattern = for_worker(marked, worker);
  const std::vector<FileEntry> found = reading_.catalog->match(pattern);
  const std::size_t before = paths.size();
  for (const FileEntry& each : found) expand(each, each.path == pattern, paths);
  if (paths.size() > before) return;
  if (!found.empty())
    throw InputError(pattern + " has no samples: it holds only empty files and markers, if any");
  const char* remedy =
      pattern.starts_with("/usr/share/datasets/fashion-mnist/")
          ? "install it with `apt-get install dataset-fashion-mnist`"
      : names_a_worker(marked)
          ? "a task that has only its own files needs data.samples, and data.class_names and "
            "data.normalize written out, as `easgd split` does"
          : "correct the path";
  throw InputError(fmt::format("cannot open {}: {}; {}", pattern,
                               pattern.find_first_of("*?[") == std::string::npos
                                   ? describe_errno(ENOENT)
                                   : "no file matches",
                               remedy));
}

FileSource::FileSource(Options& options, std::optional<double> divisor)
    : labels_(options), train_(options.paths("train")) {
  if (train_.empty()) options.fail("train", "is empty; name the training files");
  if (options.has("eval")) eval_ = options.paths("eval");
  if (divisor || options.has("divide_by"))
    scale_ = static_cast<float>(1 / options.number("divide_by", {1e-30, 1e30}, divisor));
}

void FileSource::want(const Reading& reading) {
  reading_ = reading;
  labels_.kind = reading.labels;
}

std::vector<std::string> FileSource::matches(const std::vector<std::string>& patterns,
                                             Split split) const {
  std::vector<std::string> paths;
  for (const std::string& pattern : patterns) {
    if (split == Split::kTrain && reading_.worker) {
      add_matches(pattern, std::to_string(*reading_.worker), paths);
    } else if (reading_.workers > 0 && names_a_worker(pattern)) {
      for (std::size_t each = 0; each < reading_.workers; ++each)
        add_matches(pattern, std::to_string(each), paths);
    } else {
      add_matches(pattern, "*", paths);
    }
  }
  return paths;
}

std::vector<std::string> FileSource::own_share(std::vector<std::string> all, Split split) const {
  if (split != Split::kTrain || !reading_.worker ||
      std::any_of(train_.begin(), train_.end(), names_a_worker))
    return all;
  if (all.size() < reading_.workers || reading_.workers == 0) {
    throw InputError(fmt::format(
        "data.split: by_worker needs a file for each worker, but there are {} for {}; cut them "
        "with `easgd split`, or put {} in the path",
        all.size(), reading_.workers == 0 ? "an unknown number" : std::to_string(reading_.workers),
        kWorkerMark));
  }
  std::vector<std::string> own;
  for (std::size_t at = *reading_.worker; at < all.size(); at += reading_.workers)
    own.push_back(all[at]);
  return own;
}

std::vector<std::string> FileSource::files(Split split) const {
  return own_share(matches(split), split);
}

std::vector<std::string> FileSource::files_of_any_rank() const {
  constexpr int kMostDigits = 6;
  std::vector<std::string> paths;
  for (const std::string& pattern : train_) {
    if (!names_a_worker(pattern)) continue;
    std::string number;
    for (int digits = 1; digits <= kMostDigits; ++digits) {
      try {
        add_matches(pattern, number += "[0-9]", paths);
      } catch (const InputError&) {  // No rank here has so many.
      }
    }
  }
  return paths;
}

DataSource::Outline ArraySource::outline() {
  Outline all;
  for (const std::string& path : files(Split::kTrain)) {
    const Outline own = outline_of(path);
    all = {own.sample_shape, all.samples + own.samples};
  }
  return all;
}

Dataset ArraySource::load(Split split) {
  Dataset all;
  for (const std::string& path : files(split)) {
    Dataset more = read(path, split);
    if (all.size() == 0) {
      all = std::move(more);
      continue;
    }
    if (!same_samples(more.sample_shape, all.sample_shape)) {
      throw InputError(fmt::format("{} has samples of {}, but the files before it have {}", path,
                                   format_shape(more.sample_shape),
                                   format_shape(all.sample_shape)));
    }
    if (!all.labels_origin.ends_with(" after it")) all.labels_origin += " and the files after it";
    append(all, std::move(more));
  }
  all.scale = scale_;
  return all;
}

void ArraySource::read_label_paths(Options& options,
                                   std::optional<std::string> (*beside)(std::string)) {
  const auto read = [&](const char* key, const std::vector<std::string>& samples) {
    if (const auto guess = samples.size() == 1 ? beside(samples.front()) : std::nullopt;
        guess && !options.has(key))
      options.path(key, guess);
    if (options.has(key)) return options.paths(key);
    std::vector<std::string> guesses;
    for (const std::string& pattern : samples) {
      if (const auto guess = beside(pattern)) guesses.push_back(*guess);
    }
    return guesses;
  };
  train_labels_ = read("train_labels", train_);
  eval_labels_ = read("eval_labels", eval_);
  if (!eval_labels_.empty()) options.paths("eval");  // Labels alone are a mistake.
}

std::string ArraySource::labels_of(const std::string& path, Split split) const {
  std::map<std::string, std::string>& paired = labels_by_samples_[split];
  if (paired.contains(path)) return paired[path];
  const char* key = split == Split::kTrain ? "data.train_labels" : "data.eval_labels";
  const std::vector<std::string> samples = matches(split);
  const std::vector<std::string> labels =
      matches(split == Split::kTrain ? train_labels_ : eval_labels_, split);
  if (labels.size() != samples.size()) {
    throw InputError(fmt::format("{} names {} files of labels for {} of samples; name one for each",
                                 key, labels.size(), samples.size()));
  }
  for (std::size_t i = 0; i < samples.size(); ++i) paired.emplace(samples[i], labels[i]);
  return paired.at(path);
}

std::vector<std::int32_t> ArraySource::to_labels(const std::string& path,
                                                 const std::vector<float>& values,
                                                 std::size_t samples) const {
  if (values.size() != samples) {
    throw InputError(
        fmt::format("{} has {} labels for {} samples; name the labels that belong to them", path,
                    values.size(), samples));
  }
  std::vector<std::int32_t> labels;
  try {
    for (const float value : values) labels.push_back(labels_.of_number(value));
  } catch (const InputError& failure) {
    throw InputError(fmt::format("{}: sample {}: {}", path, labels.size(), failure.what()));
  }
  return labels;
}

}  // namespace easgd
