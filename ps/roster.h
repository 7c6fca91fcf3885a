#pragma once

#include <map>
#include <string>
#include <vector>

#include "easgd/base/time.h"
#include "easgd/protocol/messages.h"
#include "ps/center.h"

namespace easgd::ps {

/// One rank's place at a shard, held by one process at a time.
class Seat {
 public:
  enum class Verdict { kAdmitted, kWait, kDuplicate };

  /// Another process gets the seat once its holder has left or fallen silent. It is a duplicate
  /// if the holder outlasts a whole lease of its waiting.
  Verdict admit(const protocol::Heartbeat& heartbeat, Instant now);
  /// Renews the lease if this process is the holder.
  bool renew(std::uint64_t incarnation, Instant now);

  bool was_taken() const { return incarnation_ != 0; }
  bool is_working(Instant now) const;
  /// All that this rank has done, over its processes.
  protocol::Work work() const;
  const protocol::Work& earlier_work() const { return earlier_work_; }
  const protocol::Presence& presence() const { return presence_; }
  const std::string& device() const { return device_; }
  /// Steps that the holder may still take.
  std::uint64_t allowance() const;

  ReplyLog replies;
  std::uint64_t step_limit = 0;

 private:
  void hand_over(std::uint64_t incarnation);

  std::uint64_t incarnation_ = 0;
  std::uint64_t nonce_ = 0;
  Instant heard_at_;
  protocol::Presence presence_;
  std::string device_;
  protocol::Work earlier_work_;
  /// Their delayed messages must not take the seat back, which would reset the reply log.
  std::vector<std::uint64_t> former_holders_;
  std::map<std::uint64_t, Instant> challengers_;  ///< Since when each has waited.
};

/// The trainers of one generation, and their shares of its budget.
class Roster {
 public:
  struct Tally {
    protocol::Work work;
    std::uint32_t working = 0;
    std::uint32_t ready = 0;   ///< Those that have asked for steps, or have left.
    std::uint32_t absent = 0;  ///< Those never heard from.
    std::uint64_t allowed = 0;
  };

  explicit Roster(std::size_t trainers = 0) : seats_(trainers) {}

  /// Null for a rank beyond the roster.
  Seat* seat(std::uint32_t rank) { return rank < seats_.size() ? &seats_[rank] : nullptr; }
  Tally tally(Instant now) const;
  std::vector<protocol::TrainerRow> rows() const;
  std::size_t held_bytes() const;

  /// Tops a trainer's allowance up to what it wants, within an equal share of what is left. So the
  /// budget is met exactly, and a slow trainer holds only about a second of its own work. The
  /// allowance of one whose lease has run out goes to the others.
  static void grant(Seat& seat, const Tally& tally, std::uint64_t budget_steps);

 private:
  std::vector<Seat> seats_;
};

}  // namespace easgd::ps
