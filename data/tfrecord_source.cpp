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
  /// The last of the `wanted` is the image, if there is one.
  TfRecordReader(const std::string& path, const ExampleSettings& settings, const Reading& reading,
                 std::vector<NameMatcher::Wanted> wanted)
      : file_(path),
        settings_(settings),
        image_shape_(reading.image_shape),
        first_kept_(wanted.size() - reading.kept.size() - (settings.image.empty() ? 0 : 1)),
        read_columns_(first_kept_ - (reading.labels == Labels::Kind::kUnread ? 0 : 1)),
        matcher_(std::move(wanted), true) {}

  bool advance() override {
    constexpr std::uint64_t kMaxRecordBytes = std::uint64_t{64} << 20U;
    const std::string head = file_.read(sizeof(std::uint64_t) + kChecksumBytes);
    if (head.empty()) return false;
    ++number_;
    places_ = nullptr;
    std::uint64_t length = 0;
    if (head.size() < sizeof length + kChecksumBytes) fail("the file is cut short");
    if (!ends_in_tfrecord_checksum(head)) {
      fail(number_ == 1 ? "it is not a TFRecord file, plain or with GZIP or ZLIB compression"
                        : "the checksum of its length does not match");
    }
    std::memcpy(&length, head.data(), sizeof length);
    if (length > kMaxRecordBytes)
      fail(fmt::format("it claims {} bytes, and the limit is 64 MiB", length));
    content_ = file_.read(length + kChecksumBytes);
    if (content_.size() < length + kChecksumBytes) fail("the file is cut short");
    if (!ends_in_tfrecord_checksum(content_))
      throw BadRecord(place() + ": its checksum does not match; copy the file again");
    content_.resize(length);
    return true;
  }

  void read(float* sample) override {
    if (!settings_.image.empty()) return read_image(sample);
    const Columns& columns = settings_.columns;
    columns.clear(sample);
    for (std::size_t wanted = 0; wanted < read_columns_; ++wanted) {
      const Column& column = columns.all()[wanted];
      const Feature* feature = find(wanted);
      if (feature == nullptr) continue;
      const auto [first, end] = column.kept_of(feature->size());
      for (std::size_t i = first; i < end; ++i) {
        if (!column.categorical && feature->texts.empty()) {
          columns.put_number(column, i - first,
                             feature->floats.empty() ? static_cast<double>(feature->integers[i])
                                                     : feature->floats[i],
                             sample);
          continue;
        }
        const std::string text = feature->text(i);
        const std::string_view value = without_spaces(text);
        if (!columns.is_missing(value)) columns.put_text(column, i - first, value, sample);
      }
    }
  }

  std::string label() override {
    const Feature& feature = required(read_columns_, "label");
    if (feature.size() != 1)
      throw InputError(fmt::format("the label has {} values, and not one", feature.size()));
    return trimmed(feature.text(0));
  }

  std::string place() const override { return fmt::format("{}: record {}", file_.path(), number_); }
  std::string record() override { return tfrecord_frame(content_); }

  std::string kept(std::size_t index) override {
    std::vector<std::string> texts;
    const Feature* feature = find(first_kept_ + index);
    while (feature != nullptr && texts.size() < feature->size())
      texts.push_back(feature->text(texts.size()));
    return join(texts, settings_.columns.separator());
  }

  /// Null if the record lacks it.
  const Feature* find(std::size_t wanted) {
    if (places_ == nullptr) {
      example_.parse(content_);
      places_ = &matcher_.match(example_.names());
    }
    const std::size_t place = (*places_)[wanted];
    return place != NameMatcher::kAbsent ? &example_.feature(place) : nullptr;
  }

  /// After a `find`.
  std::set<std::string> names() const { return {example_.names().begin(), example_.names().end()}; }
  const Feature& image() { return required(matcher_.wanted().size() - 1, "image"); }

 private:
  static constexpr std::size_t kChecksumBytes = sizeof(std::uint32_t);

  const Feature& required(std::size_t wanted, const char* key) {
    if (const Feature* feature = find(wanted)) return *feature;
    const std::set<std::string> own = names();
    throw InputError(fmt::format("it has no feature {}, which data.{} names; it has {}",
                                 in_quotes(matcher_.wanted()[wanted].name), key,
                                 some_of({own.begin(), own.end()})));
  }

  [[noreturn]] void fail(const std::string& problem) const {
    throw InputError(place() + ": " + problem);
  }

  /// An encoded image, or its pixels as bytes or as numbers.
  void read_image(float* sample) {
    const Feature& image = this->image();
    const std::size_t size = element_count(image_shape_);
    const std::string_view bytes = image.texts.size() == 1 ? image.texts.front() : "";
    if (is_image(bytes)) {
      try {
        return decode_image(bytes, image_shape_, sample);
      } catch (const InputError&) {
        if (bytes.size() != size) throw;  // Otherwise they are pixels that happen to start so.
      }
    }
    const bool has_float_bytes = bytes.size() == size * sizeof(float);
    if (has_float_bytes) std::memcpy(sample, bytes.data(), bytes.size());
    if (const std::size_t given = image.texts.empty() ? image.size() : bytes.size();
        given != size && !has_float_bytes) {
      throw InputError(fmt::format(
          "{} is no image file, and has {} values where {} needs {}; raw bytes are read as uint8 "
          "or float32",
          settings_.image, given, format_shape(image_shape_), size));
    }
    for (std::size_t i = 0; i < size; ++i) {
      sample[i] = has_float_bytes        ? sample[i]
                  : !bytes.empty()       ? static_cast<float>(static_cast<unsigned char>(bytes[i]))
                  : image.floats.empty() ? static_cast<float>(image.integers[i])
                                         : image.floats[i];
      // Other numbers of four bytes would pass for the smallest floats.
      if (has_float_bytes && std::fpclassify(sample[i]) == FP_SUBNORMAL)
        throw InputError(settings_.image + " has raw bytes that are neither uint8 nor float32");
      if (!std::isfinite(sample[i]))
        throw InputError(fmt::format("{} has the value {}", settings_.image, sample[i]));
    }
  }

  ByteStream file_;
  const ExampleSettings& settings_;
  Shape image_shape_;
  std::size_t first_kept_;
  std::size_t read_columns_;
  NameMatcher matcher_;
  std::size_t number_ = 0;
  std::string content_;
  Example example_;
  const std::vector<std::size_t>* places_ = nullptr;  ///< Null until the record is parsed.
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

  const Columns* columns() const override {
    return settings_.image.empty() ? &settings_.columns : nullptr;
  }

  Shape sample_shape() override {
    if (settings_.image.empty())
      return {static_cast<std::int64_t>(settings_.columns.sample_size())};
    Shape shape = reading_.image_shape;
    if (!shape.empty()) return shape;
    each_raw_record(files(Split::kTrain), [&](RecordReader& reader) {
      const Feature& image = static_cast<TfRecordReader&>(reader).image();
      if (image.texts.empty() || !is_image(image.texts.front()))
        throw InputError("plain pixels do not tell their shape; set model.input");
      shape = image_shape(image.texts.front());
      return false;
    });
    if (shape.empty()) throw InputError(files(Split::kTrain).front() + " has no samples");
    return shape;
  }

  bool may_hold_float_pixels() const override {
    if (settings_.image.empty()) return false;
    bool are_bytes = true;
    each_raw_record(files(Split::kTrain), [&](RecordReader& reader) {
      const Feature& image = static_cast<TfRecordReader&>(reader).image();
      are_bytes = !image.texts.empty() &&
                  (is_image(image.texts.front()) ||
                   image.texts.front().size() == element_count(reading_.image_shape));
      return false;
    });
    return !are_bytes;
  }

  /// A record may lack a feature, but one that none of the first has is a misspelling.
  void check(Split split) const override {
    constexpr int kRecords = 10000;
    const std::vector<NameMatcher::Wanted> wanted = wanted_names(settings_.label);
    std::set<std::size_t> unseen;
    for (std::size_t i = 0; i < wanted.size(); ++i) unseen.insert(i);
    if (reads_labels()) unseen.erase(wanted.size() - reading_.kept.size() - 1);
    std::set<std::string> seen;
    int records = 0;
    const std::vector<std::string> paths = files(split);
    each_raw_record(paths, [&](RecordReader& reader) {
      auto& own = static_cast<TfRecordReader&>(reader);
      std::erase_if(unseen, [&](std::size_t each) { return own.find(each) != nullptr; });
      if (seen.size() < kRecords) seen.merge(own.names());
      return ++records < kRecords && !unseen.empty();
    });
    if (records == 0) throw InputError(paths.front() + " has no samples");
    if (unseen.empty()) return;
    throw InputError(fmt::format(
        "{}: none of the first {} records has the feature {}; they have {}", paths.front(), records,
        in_quotes(wanted[*unseen.begin()].name), some_of({seen.begin(), seen.end()})));
  }

 private:
  std::unique_ptr<RecordReader> make_reader(const std::string& path) const override {
    std::vector<NameMatcher::Wanted> wanted = wanted_names(settings_.label);
    if (!settings_.image.empty()) wanted.push_back({settings_.image});
    return std::make_unique<TfRecordReader>(path, settings_, reading_, std::move(wanted));
  }

  /// An empty file is a sound TFRecord file, and has its place in the order that runs have stored.
  void expand(const FileEntry& match, bool is_named,
              std::vector<std::string>& paths) const override {
    FileSource::expand(match, is_named || (match.size == 0 && !match.is_folder), paths);
  }

  ExampleSettings settings_;
};

}  // namespace

std::unique_ptr<DataSource> make_tfrecord_source(Options& options) {
  return std::make_unique<TfRecordSource>(options);
}

}  // namespace easgd
