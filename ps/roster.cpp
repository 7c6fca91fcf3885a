#include "ps/roster.h"

#include <algorithm>
#include <utility>

namespace easgd::ps {
namespace {

constexpr std::size_t kMaxRemembered = 64;

std::uint64_t excess(std::uint64_t of, std::uint64_t over) { return of > over ? of - over : 0; }

}  // namespace

Seat::Verdict Seat::admit(const protocol::Heartbeat& heartbeat, Instant now) {
  const std::uint64_t incarnation = heartbeat.sender.incarnation;
  if (!renew(incarnation, now)) {
    if (std::count(former_holders_.begin(), former_holders_.end(), incarnation) > 0) {
      return Verdict::kDuplicate;
    }
    if (is_working(now)) {
      if (challengers_.size() > kMaxRemembered) challengers_.clear();
      const Instant since = challengers_.try_emplace(incarnation, now).first->second;
      return heard_at_ > since + protocol::kLease ? Verdict::kDuplicate : Verdict::kWait;
    }
    hand_over(incarnation);
    heard_at_ = now;
  }
  if (heartbeat.nonce > nonce_) {
    nonce_ = heartbeat.nonce;
    presence_ = heartbeat.presence;
    device_ = heartbeat.device;
    replies.acknowledge(heartbeat.acked);
  }
  return Verdict::kAdmitted;
}

void Seat::hand_over(std::uint64_t incarnation) {
  if (former_holders_.size() == kMaxRemembered) former_holders_.erase(former_holders_.begin());
  former_holders_.push_back(std::exchange(incarnation_, incarnation));
  earlier_work_ += std::exchange(presence_, {}).work;
  nonce_ = 0;
  replies = {};
  step_limit = 0;
}

bool Seat::renew(std::uint64_t incarnation, Instant now) {
  if (incarnation == 0 || incarnation != incarnation_) return false;
  heard_at_ = now;
  return true;
}

bool Seat::is_working(Instant now) const {
  return was_taken() && presence_.activity == protocol::Activity::kWorking &&
         now - heard_at_ < protocol::kLease;
}

protocol::Work Seat::work() const {
  protocol::Work all = earlier_work_;
  return all += presence_.work;
}

std::uint64_t Seat::allowance() const { return excess(step_limit, presence_.work.steps); }

Roster::Tally Roster::tally(Instant now) const {
  Tally tally;
  for (const Seat& seat : seats_) {
    const bool working = seat.is_working(now);
    tally.work += seat.work();
    tally.working += working ? 1 : 0;
    tally.absent += seat.was_taken() ? 0 : 1;
    tally.ready += seat.was_taken() && (!working || seat.presence().wanted_steps > 0) ? 1 : 0;
    tally.allowed += working ? seat.allowance() : 0;
  }
  return tally;
}

std::vector<protocol::TrainerRow> Roster::rows() const {
  std::vector<protocol::TrainerRow> rows;
  for (std::uint32_t rank = 0; rank < seats_.size(); ++rank) {
    rows.push_back({rank, seats_[rank].device(), seats_[rank].work()});
  }
  return rows;
}

std::size_t Roster::held_bytes() const {
  std::size_t bytes = 0;
  for (const Seat& seat : seats_) bytes += seat.replies.bytes();
  return bytes;
}

void Roster::grant(Seat& seat, const Tally& tally, std::uint64_t budget_steps) {
  const std::uint64_t left = excess(budget_steps, tally.work.steps);
  const std::uint64_t sharers = std::max(tally.working, 1U);
  const std::uint64_t target =
      std::min(seat.presence().wanted_steps, (left + sharers - 1) / sharers);
  seat.step_limit += std::min(excess(target, seat.allowance()), excess(left, tally.allowed));
}

}  // namespace easgd::ps
