#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <vector>

#include "easgd/protocol/messages.h"

namespace easgd::worker {

/// Tells a worker when to send each fragment, so that it reaches the shards with the others'. It is
/// told the time. Hosts' clocks need not agree, since each reply says how early its request was.
class RoundClock {
 public:
  /// A worker's steps, and when it had taken them.
  struct Mark {
    std::uint64_t steps = 0;
    Instant time;
  };

  /// A round lasts at least `least_delays` times as long as a reply takes. With 0, the worker
  /// waits for each reply, and that time is no part of a round.
  RoundClock(std::size_t fragments, int samples_a_step, double least_delays)
      : samples_a_step_(samples_a_step), least_delays_(least_delays), sent_(fragments) {}

  /// Forgets its place in the rounds, after a pause.
  void restart() { last_.reset(); }
  /// Call it at each step. `period` is in steps.
  bool is_due(Mark now, std::uint64_t period);
  /// Notes a snapshot of the fragment.
  protocol::Pace send(std::size_t fragment, Mark now, std::uint64_t period);
  protocol::Pace last_pace();
  /// The exchange is over. It has no timing if no shard has answered.
  void hear(const std::optional<protocol::RoundTiming>& timing, Instant ended_at);

  /// The steps that a round must last for its replies' sake.
  std::uint64_t least_period() const;
  double delay_seconds() const { return delay_seconds_.value(); }

 private:
  /// The median of the last three, so that one pause changes nothing.
  class Usual {
   public:
    void note(double value) { values_[count_++ % values_.size()] = value; }
    double value() const {
      const auto [a, b, c] = values_;
      return count_ < 2    ? a
             : count_ == 2 ? std::min(a, b)
                           : std::clamp(c, std::min(a, b), std::max(a, b));
    }

   private:
    std::array<double, 3> values_{};
    std::size_t count_ = 0;
  };

  bool blocks() const { return least_delays_ == 0; }
  double least_seconds() const;

  int samples_a_step_;
  double least_delays_;
  std::vector<Mark> sent_;    ///< By fragment.
  std::optional<Mark> last_;  ///< Of any fragment, or the first step since a restart.
  std::optional<Instant> due_at_;
  double round_seconds_ = 0;  ///< The job's.
  Usual step_seconds_;
  Usual delay_seconds_;
  protocol::Pace pace_;
};

}  // namespace easgd::worker
