#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "data/byte_stream.h"
#include "data/file_source.h"
#include "data/formats.h"
#include "data/samples.h"
#include "data/sources.h"
#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/storage/numpy_file.h"
#include "easgd/variables/placement.h"

namespace easgd {
namespace {

constexpr NumberType kByte{NumberType::Kind::kUnsigned, 1};

/// "y_train.npy" beside "x_train.npy", and the like.
std::optional<std::string> npy_labels_beside(std::string path) {
  if (extension_of(path) != ".npy") return std::nullopt;
  const std::size_t name = path.rfind('/') + 1;
  for (const auto& [from, to] : {std::pair<std::string, std::string>{"x", "y"},
                                 {"X", "y"},
                                 {"images", "labels"},
                                 {"features", "labels"}}) {
    for (std::size_t at = path.find(from, name); at != std::string::npos;
         at = path.find(from, at + 1)) {
      const auto is_letter = [&](std::size_t i) {
        return std::isalpha(static_cast<unsigned char>(path[i])) != 0;
      };
      if (!is_letter(at - 1) && !is_letter(at + from.size()))
        return path.replace(at, from.size(), to);
    }
  }
  return std::nullopt;
}

bool is_npz(const std::string& path) { return ByteStream(path).read(2) == "PK"; }

Array read_npy(const std::string& path, bool with_values) {
  ByteStream file(path);
  const auto content = std::make_shared<std::string>(file.read(kMaxNpyHeaderBytes));
  Array array = parse_npy_header(*content, path);
  if (with_values) {
    *content += file.read(checked_size(array, path) + 1);
    array = parse_npy(*content, path);
  }
  array.owner = content;
  return array;
}

class NumpySource final : public ArraySource {
 public:
  explicit NumpySource(Options& options)
      : ArraySource(options, std::nullopt), channels_first_(options.flag("channels_first", false)) {
    read_label_paths(options, npy_labels_beside);
    for (const Split split : {Split::kTrain, Split::kEval}) {
      const char* key = split == Split::kTrain ? "train_arrays" : "eval_arrays";
      if (!options.has(key)) continue;
      const std::vector<std::string> names = options.texts(key);
      if (names.size() != 2) options.fail(key, "name the samples and the labels, as in [x, y]");
      chosen_[split] = {names[0], names[1]};
    }
  }

  void settle(Options& data) override {
    if (data.has("divide_by") && (data.has("eval") || extension_of(train_.front()) != ".npz"))
      return;
    const std::string path = files(Split::kTrain).front();
    if (!data.has("divide_by")) {
      const Array header = samples_in(path, Split::kTrain, false);
      config::assign(
          data, header.type == kByte && header.shape.size() > 2 ? "divide_by=255" : "divide_by=1");
    }
    if (data.has("eval") || !is_npz(path)) return;
    const std::vector<std::string> names = open_npz(path)->names();
    if (const auto held_out = find_pair(names, Split::kEval);
        held_out && held_out != find_pair(names, Split::kTrain))
      config::assign(data, "eval=" + config::json_texts(train_));
  }

 private:
  using Pair = std::pair<std::string, std::string>;

  /// The names of the samples and of the labels.
  std::optional<Pair> find_pair(const std::vector<std::string>& names, Split split) const {
    std::vector<Pair> wanted;
    for (const std::string part : split == Split::kTrain
                                      ? std::vector{"train"}
                                      : std::vector{"test", "val", "valid", "eval"}) {
      wanted.insert(wanted.end(), {{"x_" + part, "y_" + part},
                                   {part + "_x", part + "_y"},
                                   {part + "_images", part + "_labels"}});
    }
    wanted.insert(wanted.end(),
                  {{"x", "y"}, {"images", "labels"}, {"features", "labels"}, {"arr_0", "arr_1"}});
    if (chosen_.contains(split)) wanted = {chosen_.at(split)};
    const auto find = [&](const std::string& name) {
      return std::find_if(names.begin(), names.end(),
                          [&](const auto& each) { return lower_case(each) == lower_case(name); });
    };
    for (const auto& [x, y] : wanted) {
      if (find(x) == names.end() || (reads_labels() && find(y) == names.end())) continue;
      return Pair{*find(x), reads_labels() ? *find(y) : ""};
    }
    return std::nullopt;
  }

  Pair pair_in(const ArrayFile& file, const std::string& path, Split split) const {
    // What is predicted is the held-out part, if there is one.
    if (const auto found = find_pair(file.names(), Split::kEval);
        found && !reads_labels() && !chosen_.contains(split))
      return *found;
    if (const auto found = find_pair(file.names(), split)) return *found;
    throw InputError(fmt::format(
        "{} holds {}; say which are the samples and the labels with data.{}_arrays: [X, Y]", path,
        some_of(file.names()), split == Split::kTrain ? "train" : "eval"));
  }

  Array samples_in(const std::string& path, Split split, bool with_values) const {
    const auto from_archive = [&] {
      const auto file = open_npz(path);
      const std::string name = pair_in(*file, path, split).first;
      return with_values ? file->read(name) : file->describe(name);
    };
    Array array = is_npz(path) ? from_archive() : read_npy(path, with_values);
    if (!reads_labels() && same_samples(array.shape, reading_.image_shape))
      array.shape.insert(array.shape.begin(), 1);
    if (array.shape.empty() || array.byte_count() == 0 ||
        (channels_first_ && array.shape.size() != 4)) {
      throw InputError(fmt::format("{}: the samples have the shape {}, but need {}", path,
                                   format_shape(array.shape),
                                   channels_first_ ? "[samples, channels, height, width]"
                                                   : "[samples, ...], and some values"));
    }
    return array;
  }

  Shape shape_of_one(const Shape& all) const {
    if (channels_first_) return {all[2], all[3], all[1]};
    return all.size() == 1 ? Shape{1} : Shape(all.begin() + 1, all.end());
  }

  Outline outline_of(const std::string& path) override {
    const Shape shape = samples_in(path, Split::kTrain, false).shape;
    return {shape_of_one(shape), static_cast<std::size_t>(shape.front())};
  }

  Dataset read(const std::string& path, Split split) override {
    const Array array = samples_in(path, split, true);
    Dataset data{.sample_shape = shape_of_one(array.shape), .labels_origin = path};
    data.labels.resize(array.shape.front());
    if (array.type.width == 1 && array.type.kind == kByte.kind && !array.fortran_order &&
        !channels_first_) {
      data.bytes.assign(array.bytes.begin(), array.bytes.end());
    } else {
      checked_size({array.shape, kFloat32}, path);
      data.floats = array.floats();
      if (channels_first_) data.floats = transposed(data.floats, array.shape, {0, 2, 3, 1});
    }
    const auto wild = std::find_if(data.floats.begin(), data.floats.end(),
                                   [](float x) { return !std::isfinite(x); });
    if (wild != data.floats.end()) {
      throw InputError(fmt::format("{} has the value {} in sample {}; remove or repair that sample",
                                   path, *wild, (wild - data.floats.begin()) / data.sample_size()));
    }
    if (scale_ == 1.0F / 255 && array.type.kind == NumberType::Kind::kFloat &&
        *std::max_element(data.floats.begin(), data.floats.end()) <= 1) {
      log::warning(path +
                   " has no value above 1, yet is divided by 255; if it is scaled already, set "
                   "data.divide_by: 1");
    }
    if (!reads_labels()) return data;
    Array labels;
    if (is_npz(path)) {
      const auto file = open_npz(path);
      labels = file->read(pair_in(*file, path, split).second);
    } else {
      labels = read_npy(data.labels_origin = labels_of(path, split), true);
    }
    data.labels =
        to_labels(data.labels_origin, one_a_sample(labels, data.labels_origin), data.size());
    return data;
  }

  /// Labels may also be a column, or one-hot rows.
  std::vector<float> one_a_sample(const Array& labels, const std::string& path) const {
    checked_size({labels.shape, kFloat32}, path);
    std::vector<float> values = labels.floats();
    if (labels.shape.empty() || std::ssize(values) == labels.shape.front()) return values;
    const std::int64_t width = labels.shape.back();
    std::vector<float> classes;
    for (auto row = values.begin(); row != values.end(); row += width) {
      const auto hot = std::find(row, row + width, 1.0F);
      if (labels.shape.size() != 2 || labels_.kind != Labels::Kind::kClasses ||
          hot == row + width || std::count(row, row + width, 0.0F) != width - 1) {
        throw InputError(
            fmt::format("{}: the labels have the shape {}, and row {} is not one-hot; give one "
                        "number for each sample",
                        path, format_shape(labels.shape), classes.size()));
      }
      classes.push_back(static_cast<float>(hot - row));
    }
    return classes;
  }

  bool channels_first_;
  std::map<Split, Pair> chosen_;
};

}  // namespace

std::unique_ptr<DataSource> make_numpy_source(Options& options) {
  return std::make_unique<NumpySource>(options);
}

}  // namespace easgd
