#include "ps/rounds.h"

#include <algorithm>

#include "ps/bootstrap.h"

namespace easgd::ps {

void Rounds::add(Pending pending, const Membership& membership, Instant now, const Serve& serve) {
  const protocol::Request& request = pending.request;
  const Key key{request.round, request.offset, request.count};
  Group& group = waiting_[key];
  const std::uint32_t rank = request.sender.id;
  group[rank] = std::move(pending);
  adoptions_[rank].is_under_way = false;
  if (try_to_serve(key, group, membership, now, serve)) waiting_.erase(key);
}

void Rounds::note_adoption(const protocol::Sender& sender) {
  Adoption& own = adoptions_[sender.id];
  if (!own.is_under_way || own.incarnation != sender.incarnation)
    own = {sender.incarnation, moves_, true};
}

void Rounds::review(const Membership& membership, Instant now, const Serve& serve) {
  for (auto each = waiting_.begin(); each != waiting_.end();) {
    const bool served = try_to_serve(each->first, each->second, membership, now, serve);
    each = served ? waiting_.erase(each) : std::next(each);
  }
}

bool Rounds::knows_center(const Group& group, const Served& last) const {
  std::size_t movers = 0;
  for (const auto& [rank, pending] : group) {
    const protocol::Request& request = pending.request;
    const std::uint64_t sender = request.sender.incarnation;
    if (pending.objection != protocol::Objection::kNone) continue;
    const auto adoption = adoptions_.find(rank);
    if ((adoption != adoptions_.end() && adoption->second.incarnation == sender &&
         adoption->second.moves >= last.move) ||
        (last.move == 0 && request.base_round >= seeded_round_) ||
        (!request.follows_partial && std::ranges::count(last.takers, sender) > 0))
      return true;
    movers += std::ranges::count(last.movers, sender);
  }
  return last.move != 0 && movers == last.movers.size();
}

bool Rounds::try_to_serve(const Key& key, Group& group, const Membership& membership, Instant now,
                          const Serve& serve) {
  const auto& sessions = membership.sessions();
  std::erase_if(group,
                [&](const auto& entry) { return entry.second.is_given_up(sessions[entry.first]); });
  if (group.empty()) return true;

  const auto [round, offset, count] = key;
  Served untracked;
  Served& last =
      served_.size() < kMaxChunks || served_.contains(offset) ? served_[offset] : untracked;
  bool late = last.round >= round;
  for (std::uint32_t rank = 0; !late && rank < sessions.size(); ++rank) {
    const std::uint64_t theirs = sessions[rank].state().round;
    if (theirs == 0 || theirs > round || group.contains(rank) || !sessions[rank].is_working(now))
      continue;
    awaited_rank_ = rank;
    return false;
  }
  last.round = std::max(last.round, round);
  late = late || !knows_center(group, last);
  if (!late) last.takers.clear();
  for (const auto& entry : group) {
    const std::uint64_t sender = entry.second.request.sender.incarnation;
    if (entry.second.objection == protocol::Objection::kNone &&
        (!late || std::ranges::count(last.takers, sender) == 0))
      last.takers.push_back(sender);
  }
  if (!late) {
    last.move = ++moves_;
    last.movers = last.takers;
  }
  newest_served_ = std::max(newest_served_, round);
  std::vector<Pending> by_rank;
  for (auto& entry : group) by_rank.push_back(std::move(entry.second));
  serve(by_rank, late);
  return true;
}

}  // namespace easgd::ps
