#pragma once

#include <functional>
#include <map>
#include <span>
#include <string>
#include <tuple>
#include <vector>

#include "ps/membership.h"

namespace easgd::ps {

/// A request that has yet to be answered.
struct Pending {
  protocol::Request request;
  Route route;
  std::size_t bytes = 0;
  protocol::Objection objection = protocol::Objection::kNone;
  // In a round that the clock closes.
  float share = 1;
  std::optional<protocol::RoundTiming> timing;

  /// By its sender, or because another process has the sender's place.
  bool is_given_up(const ClientSession& sender) const { return !sender.holds(request); }
};

/// Holds each chunk of a round until every trainer in the rounds has sent it, has moved on to a
/// later round, or has lost its lease. Waiting by chunks keeps the memory within the credits, and
/// waiting only for those at this round or an earlier one rules out a cycle.
class Rounds {
 public:
  /// Gets a chunk's requests by rank, and whether they are late: their round was served without
  /// them, or none of them has the center as the last round left it.
  using Serve = std::function<void(std::span<Pending> group, bool late)>;

  void add(Pending pending, const Membership& membership, Instant now, const Serve& serve);
  /// Serves the chunks that have nobody left to wait for.
  void review(const Membership& membership, Instant now, const Serve& serve);

  /// A donor's weights had the center of this round.
  void note_seed(std::uint64_t base_round) { seeded_round_ = std::max(seeded_round_, base_round); }
  /// A trainer takes a chunk of the center as its weights.
  void note_adoption(const protocol::Sender& sender);

  std::uint64_t next() const { return newest_served_ + 1; }
  std::uint32_t awaited_rank() const { return awaited_rank_; }

 private:
  using Key = std::tuple<std::uint64_t, std::uint64_t, std::uint32_t>;  ///< Round, offset, count.
  using Group = std::map<std::uint32_t, Pending>;

  /// A chunk's last round. Trainers are named by their incarnations.
  struct Served {
    std::uint64_t round = 0;
    std::uint64_t move =
        0;  ///< Its number among all that have moved a chunk; 0 if none has this one.
    std::vector<std::uint64_t> movers;
    std::vector<std::uint64_t> takers;  ///< Those, and the late ones since.
  };

  struct Adoption {
    std::uint64_t incarnation = 0;
    std::uint64_t moves = 0;  ///< When it began.
    bool is_under_way = false;
  };

  /// A round's mean replaces the center, so it must not be of replicas that all lack what is in
  /// that.
  bool knows_center(const Group& group, const Served& last) const;
  bool try_to_serve(const Key& key, Group& group, const Membership& membership, Instant now,
                    const Serve& serve);

  std::map<Key, Group> waiting_;
  std::map<std::uint64_t, Served> served_;  ///< By offset.
  std::uint64_t moves_ = 0;
  std::uint64_t seeded_round_ = 0;
  std::map<std::uint32_t, Adoption> adoptions_;  ///< By rank.
  std::uint64_t newest_served_ = 0;
  std::uint32_t awaited_rank_ = 0;
};

}  // namespace easgd::ps
