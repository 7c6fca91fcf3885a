#include "worker/delivery_log.h"

#include <algorithm>
#include <utility>

namespace easgd::worker {

void DeliveryLog::note(const Exchange& exchange) {
  const TransferResult& result = exchange.result;
  // Shards that it has just refilled have what it knew. No change carries that to any other.
  is_unacquainted_ = is_unacquainted_ || result.is_unacquainted;
  const bool has_refilled =
      exchange.tracks.front().delivered_center != exchange.center && !is_unacquainted_;
  if ((result.dropped && !has_refilled) ||
      (is_unacquainted_ && sends_only_changes_ && exchange.has_weights && !has_tables_))
    ++overwrites_;
  if (exchange.has_weights && result.whole) is_unacquainted_ = false;
  for (Track& track : exchange.tracks) note(exchange, track);
}

void DeliveryLog::note(const Exchange& exchange, Track& track) {
  const TransferResult& result = exchange.result;
  const bool has_arrived = result.whole && exchange.center == exchange.launched_center;
  // A change that may have arrived is not sent again, and a dropped one is replaced by the center.
  if (exchange.has_weights && (result.dropped || (!has_arrived && sends_only_changes_)))
    forfeited_step_ = track.snapshot_step;
  const std::uint64_t late_step = std::exchange(track.late_step, 0);
  if (track.delivered_center != exchange.center)
    forfeited_step_ = std::max(forfeited_step_, late_step);
  // Rows that a shard's absence has held back go with the exchange after this one.
  const bool holds_rows_back = std::exchange(track.was_partial, !result.whole) && exchange.has_rows;
  if (!has_arrived || holds_rows_back) return;
  if (result.is_late) {
    if (!result.saw_no_round) track.delivered_step = std::max(track.delivered_step, late_step);
    track.late_step = track.snapshot_step;
  } else {
    track.delivered_step = track.snapshot_step;
  }
  track.delivered_center = exchange.center;
  if (exchange.has_weights) lost_step_ = forfeited_step_;
}

void DeliveryLog::note_adoption(std::uint64_t steps, std::uint64_t center) {
  std::ranges::fill(tracks_, Track{steps, steps, center});
  lost_step_ = forfeited_step_ = steps;
  ++overwrites_;
}

Delivery DeliveryLog::delivery(std::uint64_t steps) const {
  Delivery made{steps, lost_step_, tracks_.front().delivered_center, overwrites_};
  for (const Track& track : tracks_) {
    made.steps = std::min(made.steps, track.delivered_step);
    if (track.delivered_center != made.center) made.center = 0;
  }
  return made;
}

}  // namespace easgd::worker
