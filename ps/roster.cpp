#include "ps/roster.h"

#include <algorithm>

#include "easgd/cluster/roles.h"

namespace easgd::ps {

using protocol::Activity;

Seat* Roster::seat(std::uint32_t rank) {
  if (open_ && rank >= seats_.size() && rank < kMaxTrainers) seats_.resize(rank + 1, Seat(lease_));
  return rank < seats_.size() ? &seats_[rank] : nullptr;
}

std::uint32_t Roster::first_unready() const {
  const auto found = std::find_if(seats_.begin(), seats_.end(), [](const Seat& seat) {
    return seat.presence().wanted_steps == 0;
  });
  return found == seats_.end() ? 0 : static_cast<std::uint32_t>(found - seats_.begin());
}

Roster::Tally Roster::tally(Instant now) const {
  Tally tally;
  for (const Seat& seat : seats_) {
    tally.work += seat.work();
    tally.longest_seconds = std::max(tally.longest_seconds, seat.work().seconds);
    if (!seat.was_taken()) continue;
    const bool working = seat.is_working(now);
    const Activity activity = seat.presence().activity;
    ++tally.heard;
    tally.stepped += seat.work().steps > 0 ? 1 : 0;
    tally.present += seat.is_present(now) ? 1 : 0;
    tally.working += working ? 1 : 0;
    tally.settled += activity == Activity::kSettled ? 1 : 0;
    tally.broken += activity == Activity::kDiverged || activity == Activity::kFailed ? 1 : 0;
    tally.ready += !working || seat.presence().wanted_steps > 0 ? 1 : 0;
    tally.any_stopping = tally.any_stopping || (seat.is_present(now) && seat.presence().stopping);
    if (working) tally.latest_round = std::max(tally.latest_round, seat.presence().round);
    tally.allowed += working ? seat.allowance() : 0;
  }
  return tally;
}

std::vector<protocol::TrainerRow> Roster::rows(Instant now) const {
  std::vector<protocol::TrainerRow> rows;
  for (std::uint32_t rank = 0; rank < seats_.size(); ++rank) {
    const Seat& seat = seats_[rank];
    if (!open_ || !seat.device().empty()) rows.push_back(seat.row(rank, now));
  }
  return rows;
}

}  // namespace easgd::ps
