#pragma once

#include <span>
#include <vector>

#include "worker/data_lease.h"

namespace easgd::worker {

/// Follows a replica's exchanges, and tells which of its steps have reached the center.
class DeliveryLog {
 public:
  /// Variables that are always exchanged together.
  struct Track {
    std::uint64_t snapshot_step = 0;
    std::uint64_t delivered_step = 0;
    std::uint64_t delivered_center = 0;
    /// Up to here, a late change is in that center alone, until a round passes it on.
    std::uint64_t late_step = 0;
    bool was_partial = false;  ///< Its last exchange.
  };

  /// One that is over.
  struct Exchange {
    std::span<Track> tracks;
    TransferResult result;
    std::uint64_t launched_center = 0;
    std::uint64_t center = 0;  ///< As it is now.
    bool has_weights = false;
    bool has_rows = false;
  };

  /// A replica that `sends_only_changes` of its weights cannot send any a second time.
  DeliveryLog(std::size_t tracks, bool sends_only_changes, bool has_tables)
      : tracks_(tracks), sends_only_changes_(sends_only_changes), has_tables_(has_tables) {}

  std::span<Track> tracks() { return tracks_; }
  void note(const Exchange& exchange);
  /// After so many steps, the replica has been replaced by this center.
  void note_adoption(std::uint64_t steps, std::uint64_t center);
  Delivery delivery(std::uint64_t steps) const;

 private:
  void note(const Exchange& exchange, Track& track);

  std::vector<Track> tracks_;
  bool sends_only_changes_;
  bool has_tables_;
  bool is_unacquainted_ = false;      ///< As any exchange since the last whole one has found.
  std::uint64_t forfeited_step_ = 0;  ///< Up to here, the next whole exchange undoes the steps,
  std::uint64_t lost_step_ = 0;       ///< and up to here one has.
  std::uint64_t overwrites_ = 0;
};

}  // namespace easgd::worker
