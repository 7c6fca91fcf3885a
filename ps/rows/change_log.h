#pragma once

#include <optional>

#include "easgd/base/time.h"
#include "ps/rows/partition.h"

namespace easgd::ps {

/// The records of a partition that its follower, the next server, has yet to copy. They go in
/// rounds, so a row that is pushed many times in one is sent once.
class ChangeLog {
 public:
  /// A death can lose the pushes of this long.
  static constexpr Duration kLongestLag = std::chrono::seconds(1);

  /// The partition must outlive it. A lone server has no follower to wait for. One that has
  /// taken its rows from a copy names the `follower` who keeps that; otherwise it is 0.
  ChangeLog(Partition& partition, bool is_alone, std::uint64_t follower, Instant now);

  /// Whether a push now would keep within the lag.
  bool has_room(Instant now) const;
  bool is_copied() const { return is_alone_ || is_copied_; }
  /// Call it for each push, before its records are noted.
  void begin_push(Instant now);
  void note(std::uint32_t section, RecordStore::Number number, tables::Record& record) {
    if (is_alone_ || record.is_changed != 0) return;
    record.is_changed = 1;
    changed_[section].push_back(number);
  }

  /// Lets a client start a copy. False while another one is following.
  bool begin_copy(std::uint64_t client, Instant now);
  /// Whether it is the follower, which has then been heard from.
  bool hears(std::uint64_t client, Instant now);
  /// The follower's next records. Asking says that it has all earlier ones, unless the sequence
  /// number is the last again.
  const protocol::RowReply& changes(std::uint64_t sequence);

 private:
  Partition* partition_;
  bool is_alone_;
  std::uint64_t follower_;
  bool is_copied_;
  Instant heard_at_;
  // By section.
  std::vector<std::vector<RecordStore::Number>> changed_;
  std::vector<std::vector<RecordStore::Number>> round_;
  // The first push of each.
  std::optional<Instant> changed_since_;
  std::optional<Instant> round_since_;
  std::uint64_t sequence_ = 0;
  protocol::RowReply reply_{.is_last = true};
};

}  // namespace easgd::ps
