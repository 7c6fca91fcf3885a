#include "data/records.h"

#include <algorithm>

#include "data/formats.h"
#include "data/samples.h"
#include "easgd/variables/placement.h"

namespace easgd {
namespace {

/// It decodes each record as it comes to it, so that every pass counts the same ones.
class SkippingReader final : public RecordReader {
 public:
  SkippingReader(std::unique_ptr<RecordReader> inner, std::string path, const Labels& labels,
                 std::size_t sample_size, BadRows& bad_rows)
      : inner_(std::move(inner)),
        path_(std::move(path)),
        labels_(labels),
        sample_(sample_size),
        bad_rows_(bad_rows) {}

  bool advance() override {
    while (true) {
      std::string problem;
      try {
        if (!inner_->advance()) break;
        problem = decode();
      } catch (const BadRecord& failure) {
        problem = failure.what();
      }
      ++count_.rows;
      if (problem.empty()) return true;
      ++count_.bad;
      bad_rows_.note(path_, count_, problem);
    }
    bad_rows_.note(path_, count_);
    return false;
  }

  void read(float* sample) override { std::ranges::copy(sample_, sample); }
  std::string label() override { return inner_->label(); }
  std::string place() const override { return inner_->place(); }
  std::string kept(std::size_t index) override { return inner_->kept(index); }
  std::string header() override { return inner_->header(); }
  std::string record() override { return inner_->record(); }

 private:
  /// Gives what is wrong with it, if anything.
  std::string decode() {
    try {
      inner_->read(sample_.data());
      if (labels_.kind != Labels::Kind::kUnread) labels_.check(inner_->label());
      return {};
    } catch (const DamagedFile&) {
      throw;
    } catch (const InputError& failure) {
      return place() + ": " + failure.what();
    }
  }

  std::unique_ptr<RecordReader> inner_;
  std::string path_;
  const Labels& labels_;
  std::vector<float> sample_;
  BadRows& bad_rows_;
  BadRows::Count count_;
};

}  // namespace

std::unique_ptr<RecordReader> RecordSource::open(const std::string& path) const {
  if (!reading_.bad_rows || reading_.image_shape.empty()) return make_reader(path);
  return std::make_unique<SkippingReader>(make_reader(path), path, labels_,
                                          element_count(reading_.image_shape), *reading_.bad_rows);
}

std::vector<NameMatcher::Wanted> RecordSource::wanted_names(const std::string& label) const {
  std::vector<NameMatcher::Wanted> names;
  if (columns() != nullptr) names = columns()->wanted(reads_labels());
  if (reads_labels()) names.push_back({label});
  for (const std::string& name : reading_.kept) names.push_back({name, true});
  return names;
}

double RecordSource::plain_bytes(Split split, bool are_packed) const {
  constexpr double kPacking = 8;  // What gzip or JPEG may have saved.
  double bytes = 0;
  for (const std::string& path : files(split)) {
    const bool is_packed = are_packed || has_compression_extension(path);
    bytes += static_cast<double>(reading_.catalog->size_of(path)) * (is_packed ? kPacking : 1);
  }
  return bytes;
}

double RecordSource::estimate_bytes(Split split) {
  const double bytes = plain_bytes(split, columns() == nullptr);
  // A long list takes its whole length in every sample, however few values a row has.
  const Columns* named = columns();
  return named == nullptr ? bytes
                          : bytes * std::max(1.0, static_cast<double>(named->sample_size()) /
                                                      static_cast<double>(2 * named->all().size()));
}

std::int32_t RecordSource::take(RecordReader& reader, float* sample) const {
  reader.read(sample);
  return reads_labels() ? labels_.of_text(reader.label()) : 0;
}

void RecordSource::each_record(const std::vector<std::string>& paths,
                               const std::function<bool(RecordReader&)>& visit) const {
  bool any = false;
  for (const std::string& path : paths) {
    for (const auto reader = open(path); reader->advance(); any = true) {
      if (!at_record(*reader, [&] { return visit(*reader); })) return;
    }
  }
  if (reading_.bad_rows) reading_.bad_rows->judge(paths);
  if (!any) throw InputError(paths.front() + " has no samples");
}

void RecordSource::each_raw_record(const std::vector<std::string>& paths,
                                   const std::function<bool(RecordReader&)>& visit) const {
  for (const std::string& path : paths) {
    for (const auto reader = make_reader(path);;) {
      try {
        if (!reader->advance()) break;
        if (!at_record(*reader, [&] { return visit(*reader); })) return;
      } catch (const BadRecord&) {
        if (!reading_.bad_rows) throw;
      }
    }
  }
}

DataSource::Outline RecordSource::outline() {
  Outline outline{sample_shape()};
  each_record(files(Split::kTrain),
              [&](RecordReader& /*reader*/) { return ++outline.samples > 0; });
  return outline;
}

Dataset RecordSource::load(Split split) {
  Dataset data{.sample_shape = sample_shape(), .scale = scale_};
  std::vector<float> sample(element_count(data.sample_shape));
  const auto fits_a_byte = [](float value) {
    return value >= 0 && value <= 255 && value == static_cast<float>(static_cast<int>(value));
  };
  const std::vector<std::string> paths = files(split);
  data.labels_origin = paths.front();
  each_record(paths, [&](RecordReader& reader) {
    data.labels.push_back(take(reader, sample.data()));
    if (data.floats.empty() && std::all_of(sample.begin(), sample.end(), fits_a_byte)) {
      data.bytes.insert(data.bytes.end(), sample.begin(), sample.end());
    } else if (data.floats.empty()) {
      append(data, {.floats = sample});
    } else {
      data.floats.insert(data.floats.end(), sample.begin(), sample.end());
    }
    return true;
  });
  return data;
}

}  // namespace easgd
