#include "ps/shard.h"

#include <fmt/core.h>

#include <algorithm>

#include "easgd/base/text.h"
#include "easgd/cluster/roles.h"

namespace easgd::ps {
namespace {

using protocol::Heartbeat;
using protocol::Outcome;
using protocol::Phase;
using protocol::Refusal;

/// The first steps wait this long for all trainers, so that even a short job is shared.
constexpr Duration kGatherTime = std::chrono::seconds(5);

}  // namespace

std::optional<protocol::Message> Shard::receive(protocol::Message message, Instant now) {
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message))
    return on_heartbeat(*heartbeat, now);
  if (auto* request = std::get_if<protocol::Request>(&message)) {
    return on_request(std::move(*request), now);
  }
  // This is how a message of another protocol version reads. Any answer tells the peer ours.
  if (std::holds_alternative<Refusal>(message)) return message;
  return std::nullopt;
}

std::optional<protocol::Message> Shard::on_request(protocol::Request request, Instant now) {
  Seat* sender = seat(request.sender.rank);
  if (sender == nullptr || request.epoch != options_.epoch || request.generation != generation_ ||
      !sender->renew(request.sender.incarnation, now)) {
    return std::nullopt;
  }
  heard_at_ = now;
  const bool allowed = request.operation == protocol::Operation::kSeed
                           ? sender == &chief_ && state_.phase == Phase::kSeeding
                           : state_.phase >= Phase::kTraining;
  if (!allowed) return std::nullopt;
  return center_.serve(std::move(request), sender->replies, credit_bytes());
}

protocol::Message Shard::on_heartbeat(const Heartbeat& heartbeat, Instant now) {
  if (auto problem = mismatch(heartbeat)) return Refusal{*problem};
  const protocol::Presence& presence = heartbeat.presence;
  const bool from_chief = heartbeat.sender.rank == protocol::kChiefRank;
  const bool of_this_generation = presence.generation == 0 || presence.generation == generation_;
  Seat* sender = from_chief || of_this_generation ? seat(heartbeat.sender.rank) : nullptr;

  const auto verdict = sender != nullptr ? sender->admit(heartbeat, now) : Seat::Verdict::kWait;
  if (verdict == Seat::Verdict::kDuplicate) {
    return Refusal{"another live process has its place in the job; give each its own --task-index"};
  }
  const bool admitted = verdict == Seat::Verdict::kAdmitted;
  if (admitted && from_chief) {
    if (auto problem = obey(heartbeat, now)) return Refusal{*problem};
  } else if (admitted && presence.activity == protocol::Activity::kFailed) {
    advance(Phase::kDraining, Outcome::kFailed, heartbeat.device + ": " + heartbeat.reason);
  }

  protocol::Status status{.nonce = heartbeat.nonce, .epoch = options_.epoch};
  const Roster::Tally tally = roster_.tally(now);
  if (admitted) {
    heard_at_ = now;
    if (options_.index == 0) coordinate(*sender, tally, now);
    status.credit_bytes = credit_bytes();
    status.step_limit = sender->step_limit;
    status.rank_samples = sender->earlier_work().samples;
  }
  status.generation = generation_;
  status.state = state_;
  status.working = tally.working;
  status.total = tally.work;
  status.total.seconds = first_step_at_ ? to_seconds(last_step_at_ - *first_step_at_) : 0;
  status.load = center_.load();
  status.reason = reason_;
  if (from_chief && options_.index == 0 && state_.phase >= Phase::kDraining) {
    status.trainers = roster_.rows();
  }
  return status;
}

std::optional<std::string> Shard::mismatch(const Heartbeat& heartbeat) const {
  if (heartbeat.sender.rank == protocol::kObserverRank) return std::nullopt;
  const protocol::JobShape& theirs = heartbeat.shape;
  if (theirs.shard_index != options_.index || theirs.shard_count != options_.count) {
    return fmt::format(
        "it expects server {} of {}, but this is server {} of {}; give every task the same cluster",
        theirs.shard_index, theirs.shard_count, options_.index, options_.count);
  }
  if (generation_ == 0) return std::nullopt;
  if (theirs.trainers != shape_.trainers) {
    return fmt::format("its cluster has {} workers, but the job's has {}; give every task the same",
                       theirs.trainers, shape_.trainers);
  }
  if (theirs.layout_hash != shape_.layout_hash || theirs.shard_size != shape_.shard_size) {
    return fmt::format(
        "its model, placement or batch differs from the job's ({} weights on this server, against "
        "{}); give every task the same `model`, `placement` and `train.batch_size`",
        theirs.shard_size, shape_.shard_size);
  }
  return std::nullopt;
}

std::optional<std::string> Shard::obey(const Heartbeat& heartbeat, Instant now) {
  const protocol::Presence& chief = chief_.presence();
  const protocol::JobShape& shape = heartbeat.shape;
  const Phase before = state_.phase;
  if (chief.generation != generation_ && chief.orders.phase == Phase::kSeeding) {
    if (shape.trainers > kMaxTrainers ||
        shape.shard_size > options_.max_center_bytes / sizeof(float)) {
      return fmt::format("a shard of {} does not fit in this server's memory; add servers",
                         format_bytes(static_cast<double>(shape.shard_size) * sizeof(float)));
    }
    center_ = Center();  // So that the old center and the new are never both held.
    try {
      center_ = Center(shape.shard_size);
    } catch (const std::bad_alloc&) {
      return "this server ran out of memory for its shard; add servers";
    }
    generation_ = chief.generation;
    shape_ = shape;
    state_ = chief.orders;
    reason_.clear();
    roster_ = Roster(shape.trainers);
    first_step_at_.reset();
    steps_ = 0;
  } else if (chief.generation == generation_ && chief.orders.phase > Phase::kSeeding) {
    advance(chief.orders.phase, chief.orders.outcome, heartbeat.reason);
  }
  if (state_.phase != before) ordered_at_ = now;
  return std::nullopt;
}

void Shard::coordinate(Seat& seat, const Roster::Tally& tally, Instant now) {
  if (tally.work.steps > steps_) {
    steps_ = tally.work.steps;
    last_step_at_ = now;
  }
  if (state_.phase != Phase::kTraining) return;
  if (steps_ >= state_.budget_steps) {
    advance(Phase::kDraining, Outcome::kFinished, {});
    return;
  }
  const bool gathered =
      first_step_at_ || tally.ready == shape_.trainers || now > ordered_at_ + kGatherTime;
  if (!gathered || &seat == &chief_ || !seat.is_working(now)) return;
  Roster::grant(seat, tally, state_.budget_steps);
  if (!first_step_at_ && seat.step_limit > 0) first_step_at_ = last_step_at_ = now;
}

void Shard::advance(Phase phase, Outcome outcome, const std::string& reason) {
  // The chief has the last word. Until then the worst news stands.
  if (state_.phase == Phase::kClosed) return;
  if (phase == Phase::kClosed || outcome > state_.outcome) {
    state_.outcome = outcome;
    if (!reason.empty()) reason_ = reason;
  }
  state_.phase = std::max(state_.phase, phase);
}

void Shard::interrupt() {
  interrupted_ = true;
  if (state_.phase == Phase::kTraining) advance(Phase::kDraining, Outcome::kInterrupted, {});
}

std::optional<Shard::End> Shard::end(Instant now) const {
  const Roster::Tally tally = roster_.tally(now);
  if (state_.phase == Phase::kClosed) {
    const bool lingering = state_.outcome == Outcome::kFinished && tally.absent > 0 &&
                           now < ordered_at_ + options_.linger;
    if (!interrupted_ && (lingering || tally.working > 0)) return std::nullopt;
    return End{state_.outcome, reason_};
  }
  // An interrupted shard stays for as long as a live chief may still save the center.
  if (interrupted_ && (state_.phase < Phase::kTraining || !chief_.is_working(now))) {
    return End{Outcome::kInterrupted, {}};
  }
  if (now - heard_at_ < options_.timeout) return std::nullopt;
  return End{Outcome::kPeerLost,
             fmt::format("gave up after {:.0f} s of waiting for {}; check that it is running and "
                         "can reach this server, or raise network.timeout_seconds",
                         to_seconds(options_.timeout), awaited(now))};
}

std::string Shard::awaited(Instant now) const {
  const Roster::Tally tally = roster_.tally(now);
  if (state_.phase != Phase::kClosed) {
    if (!chief_.is_working(now)) return "the chief";
    return state_.phase == Phase::kTraining && tally.working == 0 ? "any worker" : "";
  }
  if (tally.absent == 0) return {};
  return fmt::format("{} of the workers to start and learn that the job is over", tally.absent);
}

Seat* Shard::seat(std::uint32_t rank) {
  return rank == protocol::kChiefRank ? &chief_ : roster_.seat(rank);
}

std::size_t Shard::credit_bytes() const {
  return std::min(options_.buffer_bytes / (shape_.trainers + 1), options_.max_credit_bytes);
}

}  // namespace easgd::ps
