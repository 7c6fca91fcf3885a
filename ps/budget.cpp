#include "ps/budget.h"

#include <algorithm>

namespace easgd::ps {
namespace {

using namespace std::chrono_literals;

/// The first steps wait this long for all tasks, so that even a short job is shared.
constexpr Duration kGatherTime = 5s;
/// A restarted shard needs only the live trainers' reports, which come within a heartbeat.
constexpr Duration kRegatherTime = 1s;

std::uint64_t excess(std::uint64_t of, std::uint64_t over) { return of > over ? of - over : 0; }

}  // namespace

void Budget::open(Instant now, bool restarted) {
  *this = {};
  opened_at_ = now;
  restarted_ = restarted;
}

void Budget::observe(const Roster::Tally& tally, Instant now) {
  if (tally.work.steps <= steps_) return;
  steps_ = tally.work.steps;
  last_step_at_ = now;
  if (restarted_ && !gathered_) {
    first_step_at_ = now - from_seconds(std::min(tally.longest_seconds, 1e8));
  }
}

void Budget::grant(Seat& seat, Roster& roster, const protocol::Orders& orders,
                   std::uint32_t missing, const Roster::Tally& tally, Instant now) {
  const bool evenly = orders.fixed_shares && !restarted_;
  if (!gathered_) {
    const bool all_ready = missing == 0 && tally.ready == tally.heard;
    const Duration patience = restarted_                                   ? kRegatherTime
                              : orders.budget_steps == protocol::kNoBudget ? 0s
                                                                           : kGatherTime;
    gathered_ = (all_ready && (!restarted_ || !roster.is_open())) ||
                (!evenly && now >= opened_at_ + patience);
    if (!gathered_) return;
    if (!first_step_at_) first_step_at_ = last_step_at_ = now;
    if (evenly) {
      std::uint64_t turn = roster.seats().size();
      for (Seat& each : roster.seats())
        each.step_limit = (orders.budget_steps + --turn) / roster.seats().size();
      return;
    }
  }
  const std::uint64_t left = excess(orders.budget_steps, tally.work.steps);
  const std::uint64_t sharers = std::max(tally.working, 1U);
  const std::uint64_t target =
      std::min(seat.presence().wanted_steps, (left + sharers - 1) / sharers);
  const std::uint64_t more =
      std::min(excess(target, seat.allowance()), excess(left, tally.allowed));
  seat.step_limit = seat.work().steps + seat.allowance() + more;
}

bool Budget::is_dealt(const Roster::Tally& tally, const protocol::Orders& orders) const {
  return gathered_ && tally.work.steps + tally.allowed >= orders.budget_steps;
}

}  // namespace easgd::ps
