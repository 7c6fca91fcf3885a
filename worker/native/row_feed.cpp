#include "worker/native/row_feed.h"

#include <algorithm>

#include "easgd/base/invariant.h"

namespace easgd::worker {

RowFeed::RowFeed(Feed& feed, std::unique_ptr<Model> model, ServerRows& rows, const Shape& shape)
    : feed_(feed),
      model_(std::move(model)),
      lookups_(dynamic_cast<DeviceModel&>(*model_).lookups()),
      rows_(rows),
      shape_(shape) {}

void RowFeed::restart(const DataCut& cut, std::uint64_t samples_behind) {
  feed_.restart(cut, samples_behind);
  rows_.drop();
  ahead_.clear();
  unfetched_.reset();
  unread_ = given_ = 0;
}

void RowFeed::queue(Interval positions) {
  feed_.queue(positions);
  unread_ += positions.size();
}

bool RowFeed::confirm(std::size_t samples, bool wait) {
  const std::size_t read = ahead_.size() * shape_.batch_size;
  return samples <= read || feed_.confirm(samples - read, wait);
}

std::size_t RowFeed::blocks_ahead() const {
  return std::ranges::count(ahead_, true, &ReadBatch::ends_block);
}

ServerRows::Block RowFeed::read_block() {
  ServerRows::Block block;
  const std::size_t part_size = shape_.batch_size / shape_.parts;
  for (std::size_t count = 0; count < shape_.period && unread_ >= shape_.batch_size &&
                              feed_.confirm(shape_.batch_size, false);
       ++count) {
    if (!block) block = rows_.fresh_block();
    if (spare_.empty()) spare_.emplace_back();
    ReadBatch& batch = ahead_.emplace_back(std::move(spare_.back()));
    spare_.pop_back();
    batch.block = block;
    batch.ends_block = false;
    batch.samples.resize(shape_.batch_size * shape_.sample_size);
    batch.labels.resize(shape_.batch_size);
    batch.positions.resize(lookups_.size());
    invariant(feed_.next(batch.samples.data(), batch.labels) == shape_.batch_size,
              "a batch that is at hand is whole");
    unread_ -= shape_.batch_size;
    for (std::size_t lookup = 0; lookup < lookups_.size(); ++lookup) {
      if (!lookups_[lookup].is_on_servers) continue;
      if (const auto twin = lookups_[lookup].twin) {
        block->tables[lookups_[lookup].index].copy_ids(block->tables[lookups_[*twin].index]);
        continue;
      }
      const std::size_t uses = part_size * lookups_[lookup].ids_a_sample;
      batch.positions[lookup].resize(shape_.parts * uses);
      for (std::size_t part = 0; part < shape_.parts; ++part) {
        static_cast<DeviceModel&>(*model_).find_rows(
            lookup, &batch.samples[part * part_size * shape_.sample_size],
            std::span(batch.positions[lookup]).subspan(part * uses, uses), block.get());
      }
    }
  }
  if (block) ahead_.back().ends_block = true;
  return block;
}

bool RowFeed::await_rows() {
  while (blocks_ahead() < (shape_.overlaps ? 2 : 1)) {
    const ServerRows::Block block = read_block();
    if (!block) break;
    rows_.trade(block);
  }
  invariant(!ahead_.empty(), "a step has its samples");
  return rows_.await(*ahead_.front().block);
}

std::size_t RowFeed::next(float* inputs, std::span<std::int32_t> labels) {
  const ReadBatch& batch = ahead_.front();
  std::copy_n(&batch.samples[given_ * shape_.sample_size], labels.size() * shape_.sample_size,
              inputs);
  std::copy_n(&batch.labels[given_], labels.size(), labels.begin());
  given_ += labels.size();
  return labels.size();
}

void RowFeed::look_ahead() {
  if (ahead_.front().ends_block && !unfetched_) unfetched_ = read_block();
}

void RowFeed::end_step(double rate_factor) {
  look_ahead();
  ReadBatch& batch = spare_.emplace_back(std::move(ahead_.front()));
  ahead_.pop_front();
  given_ = 0;
  rows_.hold(std::exchange(batch.block, nullptr), static_cast<float>(rate_factor));
  if (batch.ends_block) rows_.trade(std::exchange(unfetched_, nullptr));
}

}  // namespace easgd::worker
