// The two ways in which `Data` hands out prepared samples: a feed and a scan.

#include <xxhash.h>

#include <set>

#include "data/batches.h"
#include "data/data.h"
#include "data/stream.h"
#include "easgd/base/config_reading.h"
#include "easgd/base/file.h"
#include "easgd/base/folders.h"
#include "easgd/base/text.h"
#include "easgd/variables/placement.h"

namespace easgd {
namespace {

/// Empty if this host lacks any of them.
std::vector<std::string> files_here(const DataSource& source, Split split) {
  try {
    return static_cast<const FileSource&>(source).files(split);
  } catch (const InputError&) {
    return {};
  }
}

/// What a shuffle buffer takes by default.
constexpr std::size_t kShuffleFloats = std::size_t{8} << 20U;

/// A feed of stored samples as the model takes them.
class Prepared final : public Feed, public Picker {
 public:
  /// `data` is what the feed reads, if it is in memory.
  Prepared(std::unique_ptr<const Dataset> data, std::unique_ptr<Feed> feed, Preparation preparation,
           std::uint64_t seed)
      : data_(std::move(data)),
        feed_(std::move(feed)),
        preparation_(std::move(preparation)),
        seed_(seed),
        stored_(element_count(preparation_.stored_shape())) {}

  void restart(const DataCut& cut, std::uint64_t samples_behind) override {
    feed_->restart(cut, position_ = samples_behind);
  }
  void queue(Interval positions) override { feed_->queue(positions); }
  void expect(std::uint64_t position) override { feed_->expect(position); }
  void assume(std::uint32_t part, std::uint64_t length) override { feed_->assume(part, length); }
  std::uint64_t length(std::uint32_t part, bool count) override {
    return feed_->length(part, count);
  }
  bool is_streamed() const override { return feed_->is_streamed(); }

  std::size_t next(float* inputs, std::span<std::int32_t> labels) override {
    const bool in_place = !preparation_.moves_pixels();
    const std::size_t rows = in_place ? feed_->next(inputs, labels) : labels.size();
    if (preparation_.does_nothing()) return rows;
    const std::size_t size = element_count(preparation_.shape());
    for (std::size_t row = 0; row < rows; ++row, inputs += size) {
      if (!in_place && feed_->next(stored_.data(), labels.subspan(row, 1)) == 0) return row;
      Random random(seed_, position_++);
      preparation_.apply(in_place ? inputs : stored_.data(), inputs, &random);
    }
    return rows;
  }

  Picker* picker() override { return feed_->picker() != nullptr ? this : nullptr; }

  kernels::Samples samples() const override {
    kernels::Samples samples = feed_->picker()->samples();
    preparation_.describe(samples);
    return samples;
  }

  void pick(std::span<kernels::Pick> picks, std::span<std::int32_t> labels) override {
    feed_->picker()->pick(picks, labels);
    if (!preparation_.moves_pixels()) return;
    for (kernels::Pick& each : picks) {
      Random random(seed_, position_++);
      preparation_.place(each, &random);
    }
  }

 private:
  std::unique_ptr<const Dataset> data_;
  std::unique_ptr<Feed> feed_;
  Preparation preparation_;
  std::uint64_t seed_;
  std::uint64_t position_ = 0;
  std::vector<float> stored_;
};

/// Gathers prepared samples into batches for a scan.
class Batcher {
 public:
  Batcher(const Preparation& preparation, int batch_size,
          const std::function<void(const Batch&)>& visit)
      : stored(element_count(preparation.stored_shape())),
        preparation_(preparation),
        batch_size_(batch_size),
        size_(element_count(preparation.shape())),
        visit_(visit),
        inputs_(batch_size_ * size_) {}

  /// Takes what is in `stored`.
  void add(std::int32_t label, const std::string& place = {}) {
    preparation_.apply(stored.data(), &inputs_[labels_.size() * size_], nullptr);
    labels_.push_back(label);
    if (!place.empty()) places_.push_back(place);
    if (labels_.size() == batch_size_) flush();
  }

  void flush() {
    if (!labels_.empty())
      visit_({static_cast<int>(labels_.size()), inputs_.data(), labels_.data(), places_, kept});
    labels_.clear();
    places_.clear();
    kept.clear();
  }

  std::vector<float> stored;
  std::vector<std::string> kept;

 private:
  const Preparation& preparation_;
  std::size_t batch_size_;
  std::size_t size_;
  const std::function<void(const Batch&)>& visit_;
  std::vector<float> inputs_;
  std::vector<std::int32_t> labels_;
  std::vector<std::string> places_;
};

}  // namespace

std::uint64_t Data::window() const {
  return shuffle_buffer_.value_or(kShuffleFloats / element_count(preparation_->stored_shape()) + 1);
}

std::optional<std::size_t> Data::held_bytes(Split split) const {
  if (records() == nullptr) return std::nullopt;
  try {
    auto all = static_cast<std::size_t>(records()->estimate_bytes(split));
    if (by_worker_ && split == Split::kTrain) all /= std::max<std::size_t>(reading_.workers, 1);
    if (!streams(split)) return all;
    const std::size_t sample = element_count(preparation_->stored_shape()) * sizeof(float);
    return split == Split::kTrain ? std::min<std::size_t>(all, 2 * window() * sample) : 0;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

DataCut Data::cut(std::uint64_t seed) const {
  constexpr double kMostStreamedParts = 1024;
  if (by_worker_) return {static_cast<std::uint32_t>(reading_.workers), true, 0, seed};
  RecordSource* source = records();
  if (source == nullptr || source->has_one_record_a_file()) return {.seed = seed};
  try {
    const double bytes = source->estimate_bytes(Split::kTrain);
    if (!streams_.value_or(bytes > kMostToLoad)) return {.seed = seed};
    // A part fills a window, so that small files are mixed.
    const auto window_bytes =
        static_cast<double>(window() * element_count(preparation_->stored_shape()) * sizeof(float));
    const auto files = static_cast<double>(source->files(Split::kTrain).size());
    const double parts = std::clamp(bytes / window_bytes, 1.0, std::min(files, kMostStreamedParts));
    return {static_cast<std::uint32_t>(parts), false, window(), seed};
  } catch (const InputError&) {  // A chief need not have the files.
    return {.window = streams_.value_or(true) ? window() : 0, .seed = seed};
  }
}

std::uint64_t Data::fingerprint() const {
  const auto* source = dynamic_cast<const FileSource*>(source_.get());
  if (source == nullptr) return source_->outline().samples;
  // These settings decide a worker's order of samples where the cut cannot.
  const std::uint64_t order = !streams_ ? 2 * window() : *streams_ ? 2 * window() + 1 : 0;
  std::uint64_t hash = by_worker_ ? order : 0;
  const std::vector<std::string> files = files_here(*source, Split::kTrain);
  if (files.empty()) return order;
  // Hosts may keep the same files in different places.
  for (const std::string& path : files) {
    const std::string name = name_of(path);
    hash = XXH64(name.data(), name.size(), hash + reading_.catalog->size_of(path));
  }
  return hash;
}

std::uint64_t Data::content_hash() const {
  constexpr std::size_t kMostFiles = 8;
  constexpr std::size_t kBytes = 1 << 14;
  if (dynamic_cast<const FileSource*>(source_.get()) == nullptr) return 0;
  const std::vector<std::string> files = files_here(*source_, Split::kTrain);
  std::uint64_t hash = 0;
  for (std::size_t i = 0; i < files.size(); ++i) {
    const std::uint64_t size = reading_.catalog->size_of(files[i]);
    hash = XXH64(&size, sizeof size, hash);
    if (i % ((files.size() - 1) / kMostFiles + 1) != 0) continue;
    const auto file = open_file(files[i]);
    for (const std::uint64_t offset : {std::uint64_t{0}, size / 2, size - std::min(size, kBytes)}) {
      std::string bytes(kBytes, 0);
      hash = XXH64(bytes.data(), file->read(offset, bytes.data(), kBytes), hash);
    }
  }
  return hash;
}

std::string Data::describe_files(std::size_t worker) const {
  const std::vector<std::string> files = files_here(*make_source(worker), Split::kTrain);
  return some_in_full(files.empty() ? options_.texts("train") : files);
}

std::vector<std::string> Data::unread_files() const {
  const auto* source = dynamic_cast<const FileSource*>(source_.get());
  if (source == nullptr || reading_.workers == 0) return {};
  const std::vector<std::string> all = source->files_of_any_rank();
  std::set<std::string> unread(all.begin(), all.end());
  for (std::size_t rank = 0; rank < reading_.workers && !unread.empty(); ++rank) {
    for (const std::string& path : files_here(*make_source(rank), Split::kTrain))
      unread.erase(path);
  }
  for (const std::string& path : files_here(*source_, Split::kEval)) unread.erase(path);
  return {unread.begin(), unread.end()};
}

bool Data::sees_all_files() const {
  return dynamic_cast<FileSource*>(source_.get()) == nullptr ||
         !files_here(*source_, Split::kTrain).empty();
}

std::unique_ptr<Feed> Data::feed(std::size_t rank, std::uint64_t seed,
                                 std::size_t batch_size) const {
  std::unique_ptr<DataSource> source = make_source(by_worker_ ? std::optional(rank) : std::nullopt);
  const std::uint64_t own_seed = Random(seed, rank).next();
  if (by_worker_) seed = own_seed;
  const bool streamed = streams(*source, Split::kTrain);
  const std::stop_source stop;
  std::unique_ptr<const Dataset> data;
  std::unique_ptr<Feed> feed;
  if (streamed) {
    feed = make_stream(std::unique_ptr<RecordSource>(static_cast<RecordSource*>(source.release())),
                       {.window = window(), .seed = seed}, stop.get_token());
  } else {
    data = std::make_unique<Dataset>(load(*source, Split::kTrain));
    feed = std::make_unique<Batches>(*data, seed);
  }
  feed = std::make_unique<Prepared>(std::move(data), std::move(feed), *preparation_, own_seed);
  // A plain copy from memory costs less than handing a batch from one thread to another.
  if (!streamed && !preparation_->moves_pixels()) return feed;
  return read_ahead(std::move(feed), element_count(sample_shape()), batch_size, stop);
}

Scan Data::scan(Split split, bool keep) const {
  const std::shared_ptr<DataSource> source = make_source();
  if (!reading_.kept.empty() && records() == nullptr)
    throw InputError("--keep needs a format with named columns");
  if (!streams(*source, split) && (keep || records() == nullptr)) {
    return [data = std::make_shared<Dataset>(load(*source, split)), preparation = *preparation_](
               int batch_size, const auto& visit) {
      Batcher batcher(preparation, batch_size, visit);
      for (std::size_t index = 0; index < data->size(); ++index) {
        read_sample(*data, index, batcher.stored.data());
        batcher.add(data->labels[index]);
      }
      batcher.flush();
    };
  }
  const auto records = std::static_pointer_cast<RecordSource>(source);
  const bool names_places = reading_.labels == Labels::Kind::kUnread;
  return [records, names_places, kept = reading_.kept.size(),
          paths = config::blame(options_, key_of(split), [&] { return records->files(split); }),
          preparation = *preparation_](int batch_size, const auto& visit) {
    Batcher batcher(preparation, batch_size, visit);
    records->each_record(paths, [&](RecordReader& reader) {
      const std::int32_t label = records->take(reader, batcher.stored.data());
      for (float& value : batcher.stored) value *= records->scale();
      for (std::size_t i = 0; i < kept; ++i) batcher.kept.push_back(reader.kept(i));
      batcher.add(label, names_places ? reader.place() : "");
      return true;
    });
    batcher.flush();
  };
}

}  // namespace easgd
