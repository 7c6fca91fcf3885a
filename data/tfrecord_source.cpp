#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <cstring>

#include "data/byte_stream.h"
#include "data/image_file.h"
#include "data/numbers.h"
#include "data/records.h"
#include "data/sources.h"
#include "data/tf_example.h"
#include "easgd/base/text.h"
#include "easgd/storage/tfrecord.h"
#include "easgd/variables/placement.h"

namespace easgd {
namespace {

/// Which features make a sample.
struct ExampleSettings {
  Columns columns;
  std::string image;
  std::string label;
};

class TfRecordReader final : public RecordReader {
 public:
  TfRecordReader(const std::string& path, const ExampleSettings& settings, Shape image_shape)
      : file_(path), settings_(settings), image_shape_(std::move(image_shape)) {}

  bool advance() override {
    constexpr std::uint64_t kMaxRecordBytes = std::uint64_t{64} << 20U;
    const std::string head = file_.read(sizeof(std::uint64_t) + kChecksumBytes);
    if (head.empty()) return false;
    ++number_;
    parsed_ = false;
    std::uint64_t length = 0;
    if (head.size() < sizeof length + kChecksumBytes) fail("the file is cut short");
    if (!is_sound(head)) {
      fail(number_ == 1 ? "it is not a TFRecord file, plain or with GZIP compression"
                        : "the checksum of its length does not match");
    }
    std::memcpy(&length, head.data(), sizeof length);
    if (length > kMaxRecordBytes)
      fail(fmt::format("it claims {} bytes, and the limit is 64 MiB", length));
    content_ = file_.read(length + kChecksumBytes);
    if (content_.size() < length + kChecksumBytes) fail("the file is cut short");
    if (!is_sound(content_)) fail("its checksum does not match; copy the file again");
    content_.resize(length);
    return true;
  }

  void read(float* sample) override {
    if (!settings_.image.empty()) return read_image(sample);
    const Columns& columns = settings_.columns;
    columns.clear(sample);
    for (const Column& column : columns.all()) {
      const Feature* feature = example().find(column.name);
      for (std::size_t i = 0; feature != nullptr && i < feature->size(); ++i) {
        if (!column.categorical && feature->texts.empty()) {
          columns.put_number(column, i,
                             feature->floats.empty() ? static_cast<double>(feature->integers[i])
                                                     : feature->floats[i],
                             sample);
          continue;
        }
        const std::string text = feature->text(i);
        const std::string_view value = Columns::without_spaces(text);
        if (columns.is_missing(value)) continue;
        if (column.categorical) {
          columns.put_category(column, i, value, sample);
        } else if (const auto number = parse_number(value)) {
          columns.put_number(column, i, *number, sample);
        } else {
          throw InputError(
              fmt::format("{} is {}, which is not a number", column.name, in_quotes(value)));
        }
      }
    }
  }

  std::string label() override {
    const Feature& feature = required(settings_.label, "label");
    if (feature.size() != 1)
      throw InputError(fmt::format("the label has {} values, and not one", feature.size()));
    return trimmed(feature.text(0));
  }

  std::string place() const override { return fmt::format("{}: record {}", file_.path(), number_); }
  std::string record() override { return tfrecord_frame(content_); }

  Example& example() {
    if (!parsed_) example_.parse(content_);
    parsed_ = true;
    return example_;
  }

  const Feature& required(const std::string& name, const char* key) {
    if (const Feature* feature = example().find(name)) return *feature;
    throw InputError(fmt::format("it has no feature {}, which data.{} names; it has {}",
                                 in_quotes(name), key, some_of(example_.names())));
  }

 private:
  static constexpr std::size_t kChecksumBytes = sizeof(std::uint32_t);

  static bool is_sound(std::string_view bytes) {
    const std::uint32_t checksum =
        tfrecord_checksum(bytes.substr(0, bytes.size() - kChecksumBytes));
    return std::memcmp(&checksum, &bytes[bytes.size() - kChecksumBytes], kChecksumBytes) == 0;
  }

  [[noreturn]] void fail(const std::string& problem) const {
    throw InputError(place() + ": " + problem);
  }

  /// An encoded image, or its pixels as bytes or as numbers.
  void read_image(float* sample) {
    const Feature& image = required(settings_.image, "image");
    const std::size_t size = element_count(image_shape_);
    const std::string_view bytes = image.texts.size() == 1 ? image.texts.front() : "";
    if (is_png_or_jpeg(bytes)) {
      try {
        return decode_image(bytes, image_shape_, sample);
      } catch (const InputError&) {
        if (bytes.size() != size) throw;  // Otherwise they are pixels that happen to start so.
      }
    }
    if (const std::size_t given = image.texts.empty() ? image.size() : bytes.size();
        given != size) {
      throw InputError(fmt::format(
          "{} is no PNG or JPEG, and has {} values where {} needs {}; raw bytes are read as uint8",
          settings_.image, given, format_shape(image_shape_), size));
    }
    for (std::size_t i = 0; i < size; ++i) {
      sample[i] = !bytes.empty()         ? static_cast<float>(static_cast<unsigned char>(bytes[i]))
                  : image.floats.empty() ? static_cast<float>(image.integers[i])
                                         : image.floats[i];
      if (!std::isfinite(sample[i]))
        throw InputError(fmt::format("{} has the value {}", settings_.image, sample[i]));
    }
  }

  ByteStream file_;
  const ExampleSettings& settings_;
  Shape image_shape_;
  std::size_t number_ = 0;
  std::string content_;
  Example example_;
  bool parsed_ = false;
};

class TfRecordSource final : public RecordSource {
 public:
  explicit TfRecordSource(Options& options)
      : RecordSource(options, options.has("image") ? std::optional(255.0) : std::nullopt),
        settings_{Columns(options), options.has("image") ? options.text("image") : "",
                  options.text("label", "label")} {
    if (settings_.image.empty() == settings_.columns.all().empty())
      options.fail("", "name the features with either `image`, or `numeric` and `categorical`");
  }

  std::unique_ptr<RecordReader> open(const std::string& path) const override {
    return std::make_unique<TfRecordReader>(path, settings_, reading_.image_shape);
  }

  const Columns* columns() const override {
    return settings_.image.empty() ? &settings_.columns : nullptr;
  }

  Shape sample_shape() override {
    if (settings_.image.empty())
      return {static_cast<std::int64_t>(settings_.columns.sample_size())};
    Shape shape = reading_.image_shape;
    if (!shape.empty()) return shape;
    each_record(files(Split::kTrain), [&](RecordReader& reader) {
      const Feature& image =
          static_cast<TfRecordReader&>(reader).required(settings_.image, "image");
      if (image.texts.empty() || !is_png_or_jpeg(image.texts.front()))
        throw InputError("plain pixels do not tell their shape; set model.input");
      shape = image_shape(image.texts.front());
      return false;
    });
    return shape;
  }

  /// A record may lack a feature, but one that none of the first has is a misspelling.
  void check(Split split) const override {
    constexpr int kRecords = 10000;
    std::vector<Column> unseen = settings_.columns.all();
    std::erase_if(unseen,
                  [&](const Column& each) { return each.goes_with_label() && !reads_labels(); });
    std::set<std::string> seen;
    int records = 0;
    const std::vector<std::string> paths = files(split);
    each_record(paths, [&](RecordReader& reader) {
      for (const std::string& name : static_cast<TfRecordReader&>(reader).example().names())
        seen.insert(name);
      std::erase_if(unseen, [&](const Column& column) { return seen.contains(column.name); });
      return !unseen.empty() && ++records < kRecords;
    });
    if (unseen.empty()) return;
    throw InputError(fmt::format(
        "{}: none of the first {} records has the feature {}; they have {}", paths.front(), records,
        in_quotes(unseen.front().name), some_of({seen.begin(), seen.end()})));
  }

 private:
  ExampleSettings settings_;
};

}  // namespace

std::unique_ptr<DataSource> make_tfrecord_source(Options& options) {
  return std::make_unique<TfRecordSource>(options);
}

}  // namespace easgd
