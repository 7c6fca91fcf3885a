#pragma once

#include <map>
#include <optional>
#include <vector>

#include "ps/rounds.h"

namespace easgd::ps {

/// Holds each chunk of a round until every trainer has sent it, or most have and a short grace has
/// passed. Each request gets its share of the round, and the timing that keeps its sender in step.
///
/// Shares follow the trainers' samples a second, so they add up to 1 whoever is late.
class ClockedRounds {
 public:
  /// A request that has not `seen_last_move` is late, and is served at once. So is a last one.
  void add(Pending pending, bool seen_last_move, const Membership& membership, Instant now,
           const Rounds::Serve& serve);
  /// Closes the rounds that are due.
  void review(const Membership& membership, Instant now, const Rounds::Serve& serve);
  /// When `review` may have something to do, though nothing has arrived.
  Instant next_deadline() const;

 private:
  struct Member {
    std::uint64_t incarnation = 0;
    protocol::Pace pace;
    double heard_in_round = 0;
    bool is_excused = false;  ///< A round has closed without it, in this exchange or since.
    bool has_left = false;
    // As of the last `take_roll`.
    bool is_awaited = false;
    bool has_share = false;
  };

  struct Arrival {
    Pending pending;
    Instant at;
  };

  struct Round {
    std::map<std::uint32_t, Arrival> by_rank;
    Instant closes_at;
    Duration grace{};
  };

  /// A chunk's last round.
  struct Closed {
    Instant middle;      ///< Its median arrival.
    Instant late_until;  ///< Too soon for any request to be meant for the next.
  };

  using Chunk = std::pair<std::uint64_t, std::uint32_t>;  ///< Offset and count.

  void take_roll(const Membership& membership, Instant now);
  void hear(const protocol::Request& request);
  bool awaits_others(std::uint32_t rank) const;
  /// The median of what the members would like.
  float round_seconds() const;
  void assign_shares(std::span<Pending> group) const;
  protocol::RoundTiming timing(Instant middle, Instant arrival) const;
  bool try_to_close(Round& round, const Membership& membership, Instant now,
                    const Rounds::Serve& serve);

  std::vector<Member> members_;  ///< By rank.
  float round_seconds_ = 0;
  std::map<Chunk, Round> open_;
  std::map<std::uint64_t, Closed> closed_;  ///< By offset.
  double rounds_ = 0;  ///< About how many have passed. It stands still while none closes.
  Instant counted_at_;
};

}  // namespace easgd::ps
