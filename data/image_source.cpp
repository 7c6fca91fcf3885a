#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "data/formats.h"
#include "data/image_file.h"
#include "data/records.h"
#include "data/sources.h"
#include "easgd/base/file.h"
#include "easgd/base/folders.h"
#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/variables/placement.h"

namespace easgd {
namespace {

class ImageReader final : public RecordReader {
 public:
  ImageReader(std::string path, std::string label, Shape shape)
      : path_(std::move(path)), label_(std::move(label)), shape_(std::move(shape)) {}

  bool advance() override { return !std::exchange(started_, true); }
  void read(float* sample) override { decode_image(record(), shape_, sample); }
  std::string label() override { return label_; }
  std::string place() const override { return path_; }
  std::string record() override { return read_file(path_, kMaxImageBytes); }

 private:
  std::string path_;
  std::string label_;
  Shape shape_;
  bool started_ = false;
};

/// Folders that have a folder of images for each class. Each image is a file with one record.
class ImageSource final : public RecordSource {
 public:
  explicit ImageSource(Options& options) : RecordSource(options, 255) {}

  /// Without a wish, the first image's size; in colour if any of a spread of images is.
  Shape sample_shape() override {
    constexpr std::size_t kSpread = 32;
    if (!reading_.image_shape.empty()) return reading_.image_shape;
    const std::vector<std::string> all = files(Split::kTrain);
    Shape shape;
    for (std::size_t at = 0; at < all.size(); at += all.size() / kSpread + 1) {
      const auto reader = make_reader(all[at]);
      try {
        const Shape own = at_record(*reader, [&] { return image_shape(reader->record()); });
        if (shape.empty()) shape = own;
        shape.back() = std::max(shape.back(), own.back());
      } catch (const InputError&) {
        if (!reading_.bad_rows) throw;
      }
    }
    if (shape.empty()) throw InputError(all.front() + " and the files after it are no images");
    return shape;
  }

  double estimate_bytes(Split split) override {
    return static_cast<double>(files(split).size() * element_count(sample_shape()));
  }
  bool has_one_record_a_file() const override { return true; }

 private:
  std::unique_ptr<RecordReader> make_reader(const std::string& path) const override {
    const auto found = class_of_folder_.find(path.substr(0, path.rfind('/')));
    return std::make_unique<ImageReader>(path, found != class_of_folder_.end() ? found->second : "",
                                         reading_.image_shape);
  }

  void expand(const FileEntry& match, bool /*is_named*/,
              std::vector<std::string>& images) const override {
    const std::string root = match.path.substr(0, match.path.find_last_not_of('/') + 1);
    if (!reads_labels() && !match.is_folder) return images.push_back(root);
    const auto has = [&](const char* name) { return match.is_folder && is_folder(root + name); };
    if (!match.is_folder ||
        (reads_labels() && has("/train") && (has("/test") || has("/val") || has("/valid")))) {
      throw InputError(fmt::format(
          "{} {}; name the folder that has a folder for each class, or set data.format", root,
          match.is_folder ? "has folders for training and for testing" : "is not a folder"));
    }
    const std::size_t before = images.size();
    std::vector<std::string> passed_over;
    for (const FileEntry& file : reading_.catalog->below(root)) {
      const std::size_t slash = file.path.find('/', root.size() + 1);
      const std::string extension = extension_of(file.path);
      if (has_image_extension(file.path) && (slash != std::string::npos || !reads_labels())) {
        images.push_back(file.path);
        if (reads_labels())
          class_of_folder_[file.path.substr(0, file.path.rfind('/'))] =
              name_of(file.path.substr(0, slash));
      } else if (has_image_extension(file.path) || extension == ".heic" || extension == ".avif" ||
                 extension == ".ppm" || extension == ".pgm") {
        passed_over.push_back(file.path);
      }
    }
    if (!passed_over.empty()) {
      log::warning_once(fmt::format(
          "left out: {} of the images in {}, such as {}. Only PNG, JPEG, GIF, BMP, WebP and TIFF "
          "files are read{}",
          passed_over.size(), root, passed_over.front(),
          reads_labels() ? ", from a folder for each class" : ""));
    }
    if (images.size() > before) return;
    throw InputError(fmt::format(
        "{} has no images{}", root,
        reads_labels() ? " in folders; name the folder that has a folder for each class" : ""));
  }

  mutable std::map<std::string, std::string> class_of_folder_;  ///< Of the files listed so far.
};

}  // namespace

std::unique_ptr<DataSource> make_image_source(Options& options) {
  return std::make_unique<ImageSource>(options);
}

}  // namespace easgd
