// What `Data` learns from a look through the files.
#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "data/data.h"
#include "data/samples.h"
#include "easgd/base/config_reading.h"
#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/variables/placement.h"

namespace easgd {
namespace {

/// Running means and deviations, by Welford's method. A NaN is a missing value.
class Moments {
 public:
  Moments(std::size_t numbers, std::size_t period) : numbers_(numbers), columns_(period) {}

  void add(const float* sample) {
    for (std::size_t i = 0; i < numbers_; ++i) {
      if (std::isnan(sample[i])) continue;
      const double value = sample[i];
      Sums& sums = columns_[i % columns_.size()];
      const double gap = value - sums.mean;
      sums.mean += gap / ++sums.count;
      sums.squares += gap * (value - sums.mean);
    }
    ++samples_;
  }

  bool has_enough() const { return samples_ >= 200'000 || samples_ * numbers_ >= 20'000'000; }

  /// Rounded, so that every machine writes the same.
  Statistics statistics() const {
    Statistics made;
    for (const Sums& sums : columns_) {
      const double deviation = std::sqrt(sums.squares / std::max(sums.count, 1.0));
      made.means.push_back(fmt::format("{:.8g}", sums.mean));
      made.deviations.push_back(fmt::format("{:.5g}", deviation > 1e-30 ? deviation : 1));
    }
    return made;
  }

  /// The columns whose values differ by too little, for their size, for float32 to tell them apart.
  std::vector<std::size_t> blurred() const {
    std::vector<std::size_t> found;
    for (const Sums& sums : columns_) {
      const double step = std::abs(sums.mean) * 0x1p-23;
      if (step > 1 && std::sqrt(sums.squares / sums.count) < 100 * step)
        found.push_back(&sums - columns_.data());
    }
    return found;
  }

 private:
  struct Sums {
    double count = 0;
    double mean = 0;
    double squares = 0;
  };

  std::size_t numbers_;
  std::size_t samples_ = 0;
  std::vector<Sums> columns_;
};

void compare_ranges(const Dataset& train, const Dataset& eval) {
  const auto largest = [](const Dataset& data) {
    float most = 0;
    for (const float value : data.floats) most = std::max(most, std::abs(value));
    return data.bytes.empty()
               ? most
               : static_cast<float>(*std::max_element(data.bytes.begin(), data.bytes.end()));
  };
  const float in_train = largest(train);
  const float in_eval = largest(eval);
  if (in_train > 100 * in_eval || in_eval > 100 * in_train) {
    log::warning(
        fmt::format("the training values reach {:g} and the evaluation values {:g}; is only one of "
                    "them scaled?",
                    in_train, in_eval));
  }
}

}  // namespace

void Data::survey(int classes) {
  settle_source();
  const bool has_files = dynamic_cast<FileSource*>(source_.get()) != nullptr;
  if (has_files && !std::exchange(has_divisor_, true)) settle_divisor();
  if (reading_.labels == Labels::Kind::kClasses) settle_class_names(classes);
  if (has_files && reading_.labels == Labels::Kind::kNumbers) settle_label_scale();
  settle_statistics();
}

void Data::sample(bool with_labels,
                  const std::function<bool(const float*, std::int32_t)>& visit) const {
  Random random(0);
  if (const RecordSource* source = records()) {
    std::vector<float> values(element_count(preparation_->stored_shape()));
    return config::blame(options_, "train", [&] {
      std::vector<std::string> paths = source->files(Split::kTrain);
      random.shuffle(std::span(paths));
      source->each_record(paths, [&](RecordReader& reader) {
        reader.read(values.data());
        for (float& value : values) value *= source->scale();
        return visit(values.data(), with_labels ? source->labels().of_text(reader.label()) : 0);
      });
    });
  }
  const Dataset data = load(Split::kTrain);
  std::vector<float> values(data.sample_size());
  std::vector<std::size_t> order(data.size());
  for (std::size_t i = 0; i < order.size(); ++i) order[i] = i;
  random.shuffle(std::span(order));
  for (const std::size_t index : order) {
    read_sample(data, index, values.data());
    if (!visit(values.data(), data.labels[index])) return;
  }
}

void Data::settle_divisor() {
  constexpr int kSamples = 1000;
  constexpr float kMostScaled = 32;  // Standardised pixels stay well below it.
  const auto& files = static_cast<FileSource&>(*source_);
  if (use_.precedent && use_.precedent->is_resumed()) {
    if (!options_.has("divide_by")) return;
    config::assign(options_, "divide_by=null");
    use_.precedent->lend(options_, "divide_by");
  } else if (files.scale() != 1 && sees_all_files() &&
             config::blame(options_, "train", [&] { return files.may_hold_float_pixels(); })) {
    config::assign(options_, "divide_by=1");
    source_ = make_source();
    float largest = 0;
    bool are_counts = true;
    sample(false, [&, left = kSamples](const float* values, std::int32_t /*label*/) mutable {
      for (const float value : std::span(values, element_count(preparation_->stored_shape()))) {
        largest = std::max(largest, std::abs(value));
        are_counts = are_counts && value >= 0 && value == std::floor(value);
      }
      return --left > 0;
    });
    if (largest > (are_counts ? 1 : kMostScaled)) config::assign(options_, "divide_by=255");
  }
  source_ = make_source();
}

void Data::settle_class_names(int classes) {
  const std::optional<Precedent>& precedent = use_.precedent;
  const std::vector<std::string> earlier =
      precedent ? precedent->class_names() : std::vector<std::string>();
  const bool has_same_outputs = !earlier.empty() && std::ssize(earlier) == classes;
  const Labels before = [&] {
    Options only = Options::parse("class_names: " + config::json_texts(earlier));
    return Labels(only);
  }();
  if (records() != nullptr && !options_.has("class_names")) {
    std::vector<std::string> names = earlier;
    if (earlier.empty() || !precedent->is_resumed())
      names = config::blame(options_, "train", [&] { return find_class_names(); });
    if (has_same_outputs &&
        std::ranges::all_of(names, [&](auto& name) { return before.find(name).has_value(); }))
      names = earlier;
    config::assign(options_, "class_names=" + config::json_texts(names));
    source_ = make_source();
  }
  if (!has_same_outputs || !options_.has("class_names")) return;
  const std::vector<std::string> names = options_.texts("class_names");
  for (std::size_t i = 0; i < names.size(); ++i) {
    if (const auto place = before.find(names[i]); place && *place != static_cast<std::int32_t>(i)) {
      options_.fail(
          "class_names",
          fmt::format("{} is class {} here, but was {} in {}, whose classes are {}; list "
                      "them in that order",
                      in_quotes(names[i]), i, *place, precedent->place(), some_of(earlier)));
    }
  }
}

void Data::settle_label_scale() {
  constexpr double kLargestUnscaled = 100;
  if (options_.has("normalize_label") && !options_.is("normalize_label", "auto")) return;
  if (options_.has("normalize_label")) config::assign(options_, "normalize_label=null");
  if (use_.precedent) {
    use_.precedent->lend(options_, "normalize_label");
  } else if (!use_.has_first_weights && sees_all_files()) {
    Moments moments(1, 1);
    sample(true, [&](const float* /*values*/, std::int32_t label) {
      const auto value = std::bit_cast<float>(label);
      moments.add(&value);
      return !moments.has_enough();
    });
    const Statistics found = moments.statistics();
    if (std::max(std::abs(std::stod(found.means[0])), std::stod(found.deviations[0])) <=
        kLargestUnscaled)
      return;
    config::assign(options_, fmt::format("normalize_label={{mean: {}, std: {}}}", found.means[0],
                                         found.deviations[0]));
  }
  source_ = make_source();
}

void Data::settle_statistics() {
  const std::optional<Precedent>& precedent = use_.precedent;
  // Images are not normalised by default, unless the first weights expect it.
  const bool may_lend =
      precedent && !precedent->is_resumed() && !has_normalization_ && columns() == nullptr;
  if (!preparation_->needs_statistics() && !may_lend) return;
  const auto* files = dynamic_cast<const FileSource*>(source_.get());
  Statistics kept;
  if (precedent)
    kept = precedent->statistics(preparation_->period(), columns(),
                                 files != nullptr ? files->scale() : 1);
  if (!precedent || !kept.is_whole()) {
    if (!preparation_->needs_statistics()) return;
    Statistics measured = measure_statistics();
    for (std::size_t i = 0; i < kept.means.size(); ++i) {
      if (kept.means[i].empty()) continue;
      measured.means[i] = kept.means[i];
      measured.deviations[i] = kept.deviations[i];
    }
    kept = measured;
  }
  config::assign(options_, "normalize=" + kept.yaml());
  preparation_.emplace(options_, reading_.image_shape, columns());
}

std::function<std::array<std::uint64_t, 2>()> Data::bad_row_counter() {
  if (!reading_.bad_rows || options_.has("samples") || !sees_all_files()) return {};
  train_samples();
  return [bad_rows = reading_.bad_rows, train = records()->files(Split::kTrain),
          eval = config::blame(options_, "eval", [&] { return records()->files(Split::kEval); })] {
    return std::array{bad_rows->count(train).bad, bad_rows->count(eval).bad};
  };
}

std::vector<std::string> Data::find_class_names() {
  constexpr std::size_t kMostClasses = 30000;
  std::set<std::string> names;
  std::size_t samples = 0;
  const RecordSource& source = *records();
  source.each_record(source.files(Split::kTrain), [&](RecordReader& reader) {
    names.insert(source.labels().name_of(reader.label()));
    if (names.size() > kMostClasses) {
      throw InputError(fmt::format(
          "there are over {} different labels; to predict a number, set model.loss: squared_error",
          kMostClasses));
    }
    return ++samples > 0;
  });
  if (!train_samples_ && !by_worker_) train_samples_ = samples;
  return in_class_order(names, !source.has_one_record_a_file());
}

Statistics Data::measure_statistics() {
  constexpr std::size_t kMostStatistics = 20000;
  if (preparation_->period() > kMostStatistics) {
    options_.fail("normalize",
                  fmt::format("takes at most {} columns; set it to none, or to one mean and std",
                              kMostStatistics));
  }
  Moments moments(preparation_->numbers(), preparation_->period());
  sample(false, [&](const float* values, std::int32_t /*label*/) {
    moments.add(values);
    return !moments.has_enough();
  });
  std::vector<std::string> blurred;
  for (const std::size_t offset : moments.blurred()) {
    blurred.push_back(
        columns() == nullptr
            ? fmt::format("column {}", offset + 1)
            : std::prev(std::ranges::upper_bound(columns()->all(), offset, {}, &Column::offset))
                  ->name);
  }
  if (!blurred.empty()) {
    log::warning(some_in_full(blurred) +
                 " has values so large, and so close together, that float32 loses their "
                 "differences; subtract an offset from them");
  }
  return moments.statistics();
}

void Data::check() const {
  if (by_worker_ && reading_.workers > 0) {
    const auto source = make_source(reading_.workers - 1);
    config::blame(options_, "train",
                  [&] { static_cast<FileSource&>(*source).files(Split::kTrain); });
  }
  std::set<std::int32_t> trained;
  if (!streams(Split::kTrain)) {
    const Dataset data = load(Split::kTrain);
    if (records() == nullptr && has_eval()) compare_ranges(data, load(Split::kEval));
    if (reading_.labels == Labels::Kind::kClasses)
      trained.insert(data.labels.begin(), data.labels.end());
  }
  if (!has_eval()) return;
  std::map<std::int32_t, std::size_t> untrained;
  scan(Split::kEval, false)(64, [&](const Batch& batch) {
    for (const std::int32_t label : std::span(batch.labels, batch.rows)) {
      if (!trained.empty() && !trained.contains(label)) ++untrained[label];
    }
  });
  if (untrained.empty()) return;
  const std::vector<std::string> all =
      options_.has("class_names") ? options_.texts("class_names") : std::vector<std::string>();
  std::vector<std::string> names;
  for (const auto& [label, count] : untrained)
    names.push_back(all.empty() ? std::to_string(label) : all.at(label));
  log::warning("the evaluation data has labels that the training data never has: " +
               some_of(names));
}

}  // namespace easgd
