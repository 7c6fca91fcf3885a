#include "data/stream.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <numeric>
#include <utility>

#include "data/batches.h"
#include "easgd/base/random.h"
#include "easgd/variables/placement.h"
#include "kernels/cpu/flat.h"

namespace easgd {
namespace {

std::int32_t decode(const RecordSource& source, RecordReader& reader, std::span<float> sample) {
  const std::int32_t label = at_record(reader, [&] { return source.take(reader, sample.data()); });
  if (source.scale() != 1)
    kernels::cpu::scale_floats(sample.data(), sample.data(), source.scale(), sample.size());
  return label;
}

class FileFeed final : public ShuffledFeed {
 public:
  FileFeed(std::unique_ptr<RecordSource> source, std::vector<std::string> files, std::uint64_t seed)
      : ShuffledFeed(files.size(), seed),
        source_(std::move(source)),
        files_(std::move(files)),
        sample_size_(element_count(source_->sample_shape())) {}

  std::size_t next(float* inputs, std::span<std::int32_t> labels) override {
    for (std::size_t row = 0; row < labels.size(); ++row) {
      const auto file = take(1);
      if (file.empty()) return row;
      const auto reader = source_->open(files_[file.front()]);
      reader->advance();
      labels[row] = decode(*source_, *reader, {inputs + row * sample_size_, sample_size_});
    }
    return labels.size();
  }

 private:
  std::unique_ptr<RecordSource> source_;
  std::vector<std::string> files_;
  std::size_t sample_size_;
};

class WindowFeed final : public Feed {
 public:
  WindowFeed(std::unique_ptr<RecordSource> source, std::vector<std::string> files,
             const DataCut& own, std::stop_token stop)
      : source_(std::move(source)),
        files_(std::move(files)),
        sample_size_(element_count(source_->sample_shape())),
        cut_(own),
        stop_(std::move(stop)),
        records_(files_.size()),
        assumed_(files_.size()) {
    for (auto& each : records_) each = kUnknownLength;
    for (auto& each : assumed_) each = kUnknownLength;
  }

  void restart(const DataCut& cut, std::uint64_t /*samples_behind*/) override {
    positions_.clear();
    expected_.reset();
    DataCut next = cut_;
    if (!cut.by_worker && cut.window > 0) next = cut;
    next.epochs = cut.epochs;
    if (next == cut_) return;
    coming_ = {};  // It reads the cut.
    cut_ = next;
    parts_ = cut_.parts;
    window_ = {};
    cursor_ = {};
    known_part_.reset();
    for (auto& each : assumed_) each = kUnknownLength;
  }

  void queue(Interval positions) override { positions_.add(positions); }
  void expect(std::uint64_t position) override { expected_ = position; }
  void assume(std::uint32_t part, std::uint64_t length) override {
    if (part < assumed_.size()) assumed_[part] = length;
  }
  bool is_streamed() const override { return true; }

  std::uint64_t length(std::uint32_t part, bool count) override {
    const std::uint32_t parts = parts_;
    std::uint64_t total = 0;
    for (std::size_t file = part % parts; file < files_.size(); file += parts) {
      if (records_[file] == kUnknownLength && count) {
        std::uint64_t found = 0;
        for (const auto reader = source_->open(files_[file]); advance(*reader);) ++found;
        records_[file] = found;
      }
      if (records_[file] == kUnknownLength) return kUnknownLength;
      total += records_[file];
    }
    return total;
  }

  std::size_t next(float* inputs, std::span<std::int32_t> labels) override {
    std::size_t row = 0;
    while (row < labels.size() && !positions_.empty()) {
      const Interval first = positions_.front();
      const std::optional<Place> place = locate(first.begin, true);
      if (!place) {
        positions_.advance(first.size());
        continue;
      }
      if (window_.key != place->key) turn_to(place->key);
      if (known_length_ == kUnknownLength && window_.key.part < assumed_.size() &&
          window_.key.first_record + window_.order.size() > assumed_[window_.key.part]) {
        length(window_.key.part, true);  // These files are longer than the others', so count them.
        continue;
      }
      if (place->row >= window_.order.size()) {
        if (known_length_ == kUnknownLength) continue;  // It is known now.
        throw InputError(files_[place->key.part] + ", or a file after it, has lost records");
      }
      const std::size_t count = std::min(
          {labels.size() - row, first.size(), window_.order.size() - place->row, place->wanted});
      for (const std::uint32_t index : std::span(window_.order).subspan(place->row, count)) {
        labels[row] = window_.labels[index];
        std::copy_n(&window_.samples[index * sample_size_], sample_size_,
                    inputs + row++ * sample_size_);
      }
      positions_.advance(count);
    }
    prefetch();
    return row;
  }

 private:
  struct Key {
    std::uint32_t part = kMaxParts;
    std::uint64_t epoch = 0;
    std::uint64_t first_record = 0;

    bool operator==(const Key&) const = default;
  };

  struct Place {
    Key key;
    std::size_t row;
    std::uint64_t wanted;  ///< Positions from here to the part's last.
  };

  struct Window {
    Key key;
    std::vector<float> samples;
    std::vector<std::int32_t> labels;
    std::vector<std::uint32_t> order;
  };

  /// Where the reading of one pass over one part has got to.
  struct Cursor {
    Key at;
    std::vector<std::size_t> unread;  ///< Files, last first.
    std::size_t file = 0;
    std::uint64_t file_begins_at = 0;
    std::unique_ptr<RecordReader> reader;
  };

  /// Nothing for a position beyond the epochs.
  std::optional<Place> locate(std::uint64_t position, bool may_count) {
    const std::uint32_t part = part_of(position);
    if (known_part_ != part || known_length_ == kUnknownLength) {
      // A share of one pass cannot be told without the length.
      known_length_ = length(part, may_count && cut_.epochs > 0 && cut_.epochs < 1);
      known_part_ = part;
    }
    if (known_length_ == 0 && cut_.parts == 1) throw InputError(files_.front() + " has no samples");
    std::uint64_t pass = known_length_;
    // What lies beyond the epochs is left out only by a length that `length` gives too.
    if (pass == kUnknownLength && part < assumed_.size() &&
        position < cut_.wanted(part, assumed_[part]).end)
      pass = assumed_[part];
    const Interval wanted = cut_.wanted(part, pass);
    if (pass == 0 || position >= wanted.end) return std::nullopt;
    const std::uint64_t offset = position - wanted.begin;
    const std::uint64_t record = offset % pass;
    return Place{{part % cut_.parts, offset / pass, record - record % cut_.window},
                 record % cut_.window,
                 wanted.end - position};
  }

  void turn_to(const Key& key) {
    if (coming_.valid() && coming_key_ == key) {
      spare_ = std::exchange(window_, coming_.get());
    } else {
      coming_ = {};
      window_ = read(key, std::exchange(window_, {}));
    }
  }

  /// Starts on the next window, unless windows are too small to be worth a thread.
  void prefetch() {
    constexpr std::size_t kLeastFloats = 1 << 16;
    if (coming_.valid() || window_.samples.size() < kLeastFloats) return;
    const auto start = [&](std::uint64_t position) {
      const std::optional<Place> place = locate(position, false);
      if (!place || place->key == window_.key) return false;
      coming_ = std::async(std::launch::async, &WindowFeed::read, this, coming_key_ = place->key,
                           std::move(spare_));
      return true;
    };
    for (const Interval each : positions_.intervals()) {
      if (start(each.begin)) return;
      const std::optional<Place> place = locate(each.begin, false);
      const std::uint64_t beyond =
          place ? each.begin + window_.order.size() - place->row : each.end;
      if (beyond < each.end && start(beyond)) return;
    }
    if (!expected_) return;
    const std::uint64_t expected = *std::exchange(expected_, std::nullopt);
    // One that was named before the part's end was known lands in the middle of a later window.
    const std::optional<Place> place = locate(expected, false);
    if (place && (place->row == 0 || place->key.epoch == 0)) start(expected);
  }

  /// One runs at a time. It reuses the memory of `window`.
  Window read(Key key, Window window) {
    Cursor cursor = std::exchange(cursor_, {});  // A failure leaves none.
    if (cursor.at.part != key.part || cursor.at.epoch != key.epoch ||
        cursor.at.first_record > key.first_record) {
      cursor = {{key.part, key.epoch}};
      for (std::size_t file = key.part; file < files_.size(); file += cut_.parts)
        cursor.unread.push_back(file);
      Random(cut_.seed, key.epoch).shuffle(std::span(cursor.unread));
    }
    while (cursor.at.first_record < key.first_record && advance(cursor, key.first_record)) {
    }
    window.key = key;
    window.samples.clear();
    window.labels.clear();
    constexpr std::size_t kMostReserved = std::size_t{1} << 26U;
    window.samples.reserve(std::min(cut_.window * sample_size_, kMostReserved));
    while (window.labels.size() < cut_.window && advance(cursor, 0)) {
      window.samples.resize(window.samples.size() + sample_size_);
      window.labels.push_back(
          decode(*source_, *cursor.reader, std::span(window.samples).last(sample_size_)));
    }
    window.order.resize(window.labels.size());
    std::iota(window.order.begin(), window.order.end(), 0U);
    Random(Random(cut_.seed + key.part, key.epoch).next(), key.first_record)
        .shuffle(std::span(window.order));
    cursor_ = std::move(cursor);
    return window;
  }

  /// Goes to the next record, or past a whole file that is known to end by record `skip_to`. False
  /// at the end of the pass.
  bool advance(Cursor& cursor, std::uint64_t skip_to) {
    std::uint64_t& at = cursor.at.first_record;
    while (!cursor.reader || !advance(*cursor.reader)) {
      if (std::exchange(cursor.reader, nullptr)) records_[cursor.file] = at - cursor.file_begins_at;
      if (cursor.unread.empty()) return false;
      cursor.file = cursor.unread.back();
      cursor.unread.pop_back();
      if (const std::uint64_t records = records_[cursor.file];
          at < skip_to && records <= skip_to - at) {
        at += records;
        return true;
      }
      cursor.file_begins_at = at;
      cursor.reader = source_->open(files_[cursor.file]);
    }
    ++at;
    return true;
  }

  bool advance(RecordReader& reader) const {
    if (stop_.stop_requested()) throw Error("the reading was stopped");
    return reader.advance();
  }

  std::unique_ptr<RecordSource> source_;
  std::vector<std::string> files_;
  std::size_t sample_size_;
  DataCut cut_;
  std::stop_token stop_;
  // For `length` and `assume`, on any thread.
  std::atomic<std::uint32_t> parts_{cut_.parts};
  std::vector<std::atomic<std::uint64_t>> records_;  ///< Of each file.
  std::vector<std::atomic<std::uint64_t>> assumed_;  ///< Of each part.

  Positions positions_;
  std::optional<std::uint64_t> expected_;
  std::optional<std::uint32_t> known_part_;
  std::uint64_t known_length_ = kUnknownLength;
  Window window_;
  Window spare_;
  Cursor cursor_;
  Key coming_key_;
  std::future<Window> coming_;  ///< Last, since it waits for a thread that uses the rest.
};

}  // namespace

std::unique_ptr<Feed> make_stream(std::unique_ptr<RecordSource> source, const DataCut& own,
                                  std::stop_token stop) {
  std::vector<std::string> files = source->files(Split::kTrain);
  if (source->has_one_record_a_file()) {
    std::erase_if(files, [&](const std::string& path) { return !source->open(path)->advance(); });
    if (files.empty()) throw InputError("every training file is bad");
    return std::make_unique<FileFeed>(std::move(source), std::move(files), own.seed);
  }
  return std::make_unique<WindowFeed>(std::move(source), std::move(files), own, std::move(stop));
}

}  // namespace easgd
