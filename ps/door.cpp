#include "ps/door.h"

#include <algorithm>
#include <utility>

namespace easgd::ps {

Door::Door(Options options, Duration patience, Instant now)
    : options_(std::move(options)), patience_(patience), opens_at_(now + std::chrono::seconds(2)) {}

std::optional<protocol::Message> Door::answer(const protocol::Knock& knock,
                                              const Membership& membership, Instant now) {
  if (options_.invitation.empty())
    return protocol::Refusal{"its job takes no guests; start it with `easgd train --listen`"};
  std::erase_if(places_, [&](const auto& entry) {
    return entry.second.kept_until < now || (knock.leaves && entry.second.guest == knock.guest);
  });
  if (knock.leaves) return protocol::Invitation{knock.rank};
  const auto& sessions = membership.sessions();
  if (knock.rank < protocol::kMaxTrainers) {
    Place& place = places_.try_emplace(knock.rank, Place{knock.guest}).first->second;
    if (place.guest == knock.guest) place.kept_until = now + patience_;
    return protocol::Invitation{
        knock.rank, "", knock.rank < sessions.size() ? sessions[knock.rank].state().processes : 1};
  }
  if (now < opens_at_) return std::nullopt;
  const auto own =
      std::ranges::find(places_, knock.guest, [](const auto& entry) { return entry.second.guest; });
  if (own != places_.end()) return protocol::Invitation{own->first, options_.invitation};
  for (std::uint32_t rank = options_.first_rank; rank < protocol::kMaxTrainers; ++rank) {
    if (places_.contains(rank) || (rank < sessions.size() && sessions[rank].is_present(now)))
      continue;
    places_[rank] = {knock.guest, now + patience_};
    return protocol::Invitation{rank, options_.invitation};
  }
  return protocol::Refusal{"its job has as many workers as a job may have"};
}

}  // namespace easgd::ps
