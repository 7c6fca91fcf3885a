#pragma once

#include <deque>

#include "data/feed.h"
#include "models/device_model.h"
#include "worker/server_rows.h"

namespace easgd::worker {

/// Reads a feed's batches before their steps, so that their rows of server tables come from the
/// servers while earlier steps compute. The batches of `period` steps share one block of rows,
/// which is fetched once and whose gradients are pushed once.
class RowFeed final : public Feed {
 public:
  struct Shape {
    std::size_t sample_size = 0;
    std::size_t batch_size = 0;  ///< Of a step,
    std::size_t parts = 1;       ///< which so many devices share.
    std::size_t period = 1;
    /// Without it, rows are fetched only after the push before them.
    bool overlaps = true;
  };

  /// The feed and the rows must outlive it.
  RowFeed(Feed& feed, std::unique_ptr<Model> model, ServerRows& rows, const Shape& shape);

  /// Whether the next batch has its rows, after waiting a moment if it has not.
  bool await_rows();
  /// It gives whole batches, or the parts of one in turn.
  std::size_t next(float* inputs, std::span<std::int32_t> labels) override;

  // Of the batch that `next` has given, for a lookup of a server table.
  /// Of each use among `rows`, part after part.
  std::span<const std::uint32_t> positions(std::size_t lookup) const {
    return ahead_.front().positions[lookups_[lookup].twin.value_or(lookup)];
  }
  std::span<const float> rows(std::size_t lookup) const { return table(lookup).rows; }
  /// Takes a row for each use.
  void add_gradients(std::size_t lookup, const float* by_use) {
    table(lookup).add_gradients(positions(lookup), by_use);
  }
  /// Does what `end_step` would that needs no gradient, while a device is still busy.
  void look_ahead();
  void end_step(double rate_factor);

  void restart(const DataCut& cut, std::uint64_t samples_behind) override;
  void queue(Interval positions) override;
  bool confirm(std::size_t samples, bool wait) override;
  void expect(std::uint64_t position) override { feed_.expect(position); }
  void assume(std::uint32_t part, std::uint64_t length) override { feed_.assume(part, length); }
  std::uint64_t length(std::uint32_t part, bool count) override {
    return feed_.length(part, count);
  }
  bool is_streamed() const override { return feed_.is_streamed(); }

 private:
  struct ReadBatch {
    std::vector<float> samples;
    std::vector<std::int32_t> labels;
    std::vector<std::vector<std::uint32_t>> positions;  ///< By lookup.
    ServerRows::Block block;
    bool ends_block = false;
  };

  tables::DistinctRows& table(std::size_t lookup) const {
    return ahead_.front().block->tables[lookups_[lookup].index];
  }
  /// Of as many batches as are at hand, up to the period. Null if there is none.
  ServerRows::Block read_block();
  std::size_t blocks_ahead() const;

  Feed& feed_;
  std::unique_ptr<Model> model_;
  std::vector<Lookup> lookups_;
  ServerRows& rows_;
  Shape shape_;
  std::uint64_t unread_ = 0;  ///< Queued, and not taken from the feed.
  std::deque<ReadBatch> ahead_;
  std::vector<ReadBatch> spare_;
  std::size_t given_ = 0;        ///< Samples of the first batch.
  ServerRows::Block unfetched_;  ///< That `look_ahead` has read.
};

}  // namespace easgd::worker
