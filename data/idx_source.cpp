#include <fmt/format.h>

#include "data/file_source.h"
#include "data/idx_file.h"
#include "data/sources.h"
#include "easgd/base/text.h"

namespace easgd {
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

class IdxSource final : public ArraySource {
 public:
  explicit IdxSource(Options& options) : ArraySource(options, 255) {
    read_label_paths(options, labels_beside);
  }

  bool may_hold_float_pixels() const override {
    return !IdxFile(files(Split::kTrain).front()).holds_bytes();
  }

 private:
  Outline outline_of(const std::string& path) override {
    const IdxFile file(path);
    return {sample_shape_of(file), static_cast<std::size_t>(file.shape().front())};
  }

  Dataset read(const std::string& path, Split split) override {
    IdxFile file(path);
    Dataset data{.sample_shape = sample_shape_of(file)};
    if (file.holds_bytes()) {
      data.bytes = file.read_raw();
    } else {
      data.floats = file.read_floats();
    }
    data.labels.resize(file.shape().front());
    if (!reads_labels()) return data;
    IdxFile labels(data.labels_origin = labels_of(path, split));
    if (labels.shape().size() != 1) {
      labels.fail(fmt::format(
          "has shape {}, but labels are one number a sample; name them in data.{}_labels",
          format_shape(labels.shape()), split == Split::kTrain ? "train" : "eval"));
    }
    data.labels = to_labels(data.labels_origin, labels.read_floats(), data.size());
    return data;
  }
};

}  // namespace

std::unique_ptr<DataSource> make_idx_source(Options& options) {
  return std::make_unique<IdxSource>(options);
}

}  // namespace easgd
