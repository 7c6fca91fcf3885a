#include "ps/rounds.h"

#include <algorithm>

#include "ps/filling.h"

namespace easgd::ps {

void Rounds::add(Pending pending, const Roster& roster, Instant now, const Serve& serve) {
  const protocol::Request& request = pending.request;
  const Key key{request.round, request.offset, request.count};
  Group& group = waiting_[key];
  const std::uint32_t rank = request.sender.rank;
  group[rank] = std::move(pending);
  if (try_to_serve(key, group, roster, now, serve)) waiting_.erase(key);
}

void Rounds::review(const Roster& roster, Instant now, const Serve& serve) {
  for (auto each = waiting_.begin(); each != waiting_.end();) {
    const bool served = try_to_serve(each->first, each->second, roster, now, serve);
    each = served ? waiting_.erase(each) : std::next(each);
  }
}

bool Rounds::try_to_serve(const Key& key, Group& group, const Roster& roster, Instant now,
                          const Serve& serve) {
  const auto& seats = roster.seats();
  std::erase_if(group, [&](const auto& entry) {  // Given up by its sender, or by a former holder.
    const protocol::Request& request = entry.second.request;
    const Seat& seat = seats[entry.first];
    return !seat.is_held_by(request.sender.incarnation) || !seat.replies.is_held(request.sequence);
  });
  if (group.empty()) return true;

  const auto [round, offset, count] = key;
  const bool late = served_.contains(offset) && served_[offset] >= round;
  for (std::uint32_t rank = 0; !late && rank < seats.size(); ++rank) {
    const std::uint64_t theirs = seats[rank].presence().round;
    if (theirs == 0 || theirs > round || group.contains(rank) || !seats[rank].is_working(now))
      continue;
    awaited_rank_ = rank;
    return false;
  }
  if (!late && (served_.size() < kMaxChunks || served_.contains(offset))) served_[offset] = round;
  newest_served_ = std::max(newest_served_, round);
  std::vector<Pending> by_rank;
  for (auto& entry : group) by_rank.push_back(std::move(entry.second));
  serve(by_rank, late);
  return true;
}

}  // namespace easgd::ps
