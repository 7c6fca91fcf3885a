#include <fmt/core.h>

#include <cmath>

#include "easgd/base/text.h"
#include "easgd/config/reading.h"
#include "worker/data/idx_file.h"
#include "worker/data/sources.h"

namespace easgd::worker {
namespace {

/// MNIST's name for the labels beside a file of images, if the file is named that way.
std::optional<std::string> labels_beside(std::string images) {
  const std::size_t name = images.rfind('/');
  for (const auto& [from, to] : {std::pair{"images", "labels"}, {"idx3", "idx1"}}) {
    const std::size_t at = images.find(from, name);
    if (at == std::string::npos) return std::nullopt;
    images.replace(at, std::string_view(from).size(), to);
  }
  return images;
}

Shape sample_shape_of(const IdxFile& file) {
  if (file.shape().size() < 2) {
    file.fail("holds one number a sample, as labels do; name the file of images here");
  }
  return {file.shape().begin() + 1, file.shape().end()};
}

std::vector<std::int32_t> read_labels(const std::string& path, std::size_t samples) {
  IdxFile file(path);
  if (file.shape().size() != 1) {
    file.fail(fmt::format("has shape {}, but labels are one number a sample; name the labels here",
                          format_shape(file.shape())));
  }
  if (static_cast<std::size_t>(file.shape().front()) != samples) {
    file.fail(fmt::format("has {} labels for {} samples; name the labels that belong to them",
                          file.shape().front(), samples));
  }
  std::vector<std::int32_t> labels;
  for (const float value : file.read_floats()) {
    if (value != std::floor(value) || std::abs(value) >= 0x1p24F) {
      file.fail(fmt::format("gives sample {} the label {}; labels are class numbers from 0",
                            labels.size(), value));
    }
    labels.push_back(static_cast<std::int32_t>(value));
  }
  return labels;
}

class IdxSource final : public DataSource {
 public:
  explicit IdxSource(Options& options)
      : options_(options),
        train_(read_files("train")),
        divisor_(options.number("divide_by", {1e-30, 1e30}, 255)) {
    if (options.has("eval") || options.has("eval_labels")) eval_ = read_files("eval");
  }

  Outline outline() override {
    return config::blame(options_, "train", [&] {
      const IdxFile file(train_.samples);
      return Outline{sample_shape_of(file), static_cast<std::size_t>(file.shape().front())};
    });
  }

  bool has_eval() const override { return eval_.has_value(); }

  Dataset load(Split split) override {
    const Files& files = split == Split::kTrain ? train_ : eval_.value();
    Dataset data{.scale = static_cast<float>(1 / divisor_), .labels_origin = files.labels};
    const std::size_t samples = config::blame(options_, files.key, [&] {
      IdxFile file(files.samples);
      data.sample_shape = sample_shape_of(file);
      if (file.holds_bytes()) {
        data.bytes = file.read_raw();
      } else {
        data.floats = file.read_floats();
      }
      return file.shape().front();
    });
    data.labels = config::blame(options_, files.key + "_labels",
                                [&] { return read_labels(files.labels, samples); });
    return data;
  }

 private:
  struct Files {
    std::string key;
    std::string samples;
    std::string labels;
  };

  Files read_files(const std::string& key) {
    const std::string samples = options_.path(key);
    return {key, samples, options_.path(key + "_labels", labels_beside(samples))};
  }

  Options options_;
  Files train_;
  double divisor_;
  std::optional<Files> eval_;
};

}  // namespace

std::unique_ptr<DataSource> make_idx_source(Options& options) {
  return std::make_unique<IdxSource>(options);
}

}  // namespace easgd::worker
