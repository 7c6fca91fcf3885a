#include "ps/membership.h"

#include <algorithm>

#include "easgd/cluster/roles.h"

namespace easgd::ps {

using protocol::Activity;

ClientSession* Membership::session(std::uint32_t rank) {
  if (open_ && rank >= sessions_.size() && rank < kMaxTrainers)
    sessions_.resize(rank + 1, ClientSession(lease_));
  return rank < sessions_.size() ? &sessions_[rank] : nullptr;
}

std::uint32_t Membership::first_unready() const {
  const auto found =
      std::find_if(sessions_.begin(), sessions_.end(),
                   [](const ClientSession& session) { return session.state().wanted_steps == 0; });
  return found == sessions_.end() ? 0 : static_cast<std::uint32_t>(found - sessions_.begin());
}

Membership::Tally Membership::tally(Instant now) const {
  Tally tally;
  for (const ClientSession& session : sessions_) {
    tally.work += session.work();
    if (session.inherited().steps > 0) tally.inherited += session.inherited();
    tally.longest_seconds = std::max(tally.longest_seconds, session.work().seconds);
    if (!session.was_taken()) continue;
    const bool working = session.is_working(now);
    const Activity activity = session.state().activity;
    ++tally.heard;
    tally.stepped += session.work().steps > 0 ? 1 : 0;
    tally.present += session.is_present(now) ? 1 : 0;
    tally.followers += session.is_present(now) ? std::max(session.state().processes, 1U) - 1 : 0;
    tally.working += working ? 1 : 0;
    tally.settled += activity == Activity::kSettled && session.state().generation != 0 ? 1 : 0;
    tally.broken += activity == Activity::kDiverged || activity == Activity::kFailed ? 1 : 0;
    tally.ready += !working || session.state().wanted_steps > 0 ? 1 : 0;
    tally.any_stopping =
        tally.any_stopping || (session.is_present(now) && session.state().stopping);
    if (working) tally.latest_round = std::max(tally.latest_round, session.state().round);
    tally.wanted_steps += working ? session.state().wanted_steps : 0;
    tally.first_loss = std::max(tally.first_loss, session.state().first_loss);
  }
  return tally;
}

std::vector<protocol::TrainerRecord> Membership::trainers(Instant now) const {
  std::vector<protocol::TrainerRecord> rows;
  for (std::uint32_t rank = 0; rank < sessions_.size(); ++rank) {
    const ClientSession& session = sessions_[rank];
    if (!open_ || !session.device().empty()) rows.push_back(session.record(rank, now));
  }
  return rows;
}

}  // namespace easgd::ps
