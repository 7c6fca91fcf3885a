#include "worker/exchanger.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "easgd/base/invariant.h"
#include "easgd/metrics/trace.h"
#include "kernels/cpu/flat.h"

namespace easgd::worker {

using protocol::Objection;
using protocol::Operation;

namespace {

/// An automatic period of clocked rounds is at least the default one.
constexpr std::uint64_t kLeastClockedPeriod = 10;

bool has_one_lane(const ExchangeSchedule& schedule) {
  const sync::ParameterGroup& tables = schedule.groups[sync::kTables];
  return tables.variables.empty() ||
         (tables.period == schedule.groups[sync::kWeights].period && !schedule.is_clocked);
}

DeliveryLog delivery_log(const ExchangeSchedule& schedule) {
  const sync::ParameterGroup& weights = schedule.groups[sync::kWeights];
  return {weights.fragments.size() + (has_one_lane(schedule) ? 0 : 1),
          weights.worker.sends_changes && !weights.if_copy_is_stale,
          !schedule.groups[sync::kTables].variables.empty()};
}

RoundClock round_clock(const ExchangeSchedule& schedule) {
  const sync::ParameterGroup& weights = schedule.groups[sync::kWeights];
  // A reply that is a whole round late makes the outer step unstable. Short of that, a shorter
  // round gains more than its relatively later reply costs.
  const std::size_t delays = weights.period == sync::kAutoPeriod ? 3 : 2;
  return {weights.fragments.size(), schedule.samples_a_step,
          schedule.overlap ? static_cast<double>(std::max(delays, weights.fragments.size())) : 0};
}

}  // namespace

Exchanger::Exchanger(Replica& replica, const Layout& layout, ExchangeSchedule schedule)
    : replica_(&replica),
      layout_(&layout),
      schedule_(std::move(schedule)),
      deliveries_(delivery_log(schedule_)) {
  const Replica::Arenas host = replica.host();
  std::span<DeliveryLog::Track> tracks = deliveries_.tracks();
  const auto add_lane = [&](sync::Group first, sync::GroupSet groups) {
    const std::size_t fragments = schedule_.groups[first].fragments.size();
    lanes_.push_back({kStateChannel + 1 + lanes_.size(),
                      first,
                      {Operation::kExchange, host.staging.data(), &schedule_.groups, groups,
                       host.center_copy.empty() ? nullptr : host.center_copy.data()},
                      tracks.first(fragments)});
    tracks = tracks.subspan(fragments);
  };
  add_lane(sync::kWeights, has_one_lane(schedule_) ? sync::GroupSet().set() : kStaged);
  if (!has_one_lane(schedule_)) add_lane(sync::kTables, ~kStaged);
  if (schedule_.is_clocked) clock_ = round_clock(schedule_);
  packed_ = sync::PackedChanges::of(schedule_.groups[sync::kWeights], layout);
  const float* words = packed_ ? replica.offer_packing(*packed_) : nullptr;
  if (words == nullptr) packed_.reset();
  lanes_.front().transfer.packed_words = words;
  lanes_.front().transfer.share = schedule_.share;
}

std::uint64_t Exchanger::period_of(const Lane& lane) const {
  const std::uint64_t period = schedule_.groups[lane.first].period;
  if (period != sync::kAutoPeriod) return period;
  return std::max(tuner_.period(), is_clocked(lane) ? kLeastClockedPeriod : 1);
}

std::uint64_t Exchanger::period() const {
  return std::max(period_of(lanes_.front()), clock_ ? clock_->least_period() : 0);
}

/// At the coming step. An automatic period grows rather than wait, as any does in clocked rounds.
bool Exchanger::is_due(const Lane& lane, Instant now) {
  if (is_clocked(lane))
    return clock_->is_due({steps_ + 1, now}, period_of(lane)) && lane.is_quiet();
  const sync::ParameterGroup& group = schedule_.groups[lane.first];
  if (group.period == sync::kAutoPeriod || clock_)
    return steps_ + 1 - lane.snapshot_step >= period_of(lane) && lane.is_quiet();
  if (period_share_ == 1 || group.period == protocol::kNoBudget)
    return (steps_ + 1 + group.phase) % group.period == 0;
  const double period = period_share_ * static_cast<double>(group.period);
  return std::floor(static_cast<double>(steps_ + 1) / period) >
         std::floor(static_cast<double>(steps_) / period);
}

std::optional<StepPlan> Exchanger::plan_step(Turn& turn) {
  bool is_ready = true;
  for (Lane& lane : lanes_) is_ready = advance(turn, lane, is_due(lane, turn.now)) && is_ready;
  if (!is_ready) return std::nullopt;
  StepPlan plan;
  for (Lane& lane : lanes_) {
    const bool due = is_due(lane, turn.now);
    if (due || !schedule_.fixed_delay) plan_apply(lane, plan);
    if (due) plan_turn(lane, plan, turn.now);
  }
  ++steps_;
  if (plan.snapshot[sync::kWeights] && plan.snapshotted.first == 0)
    schedule_.groups[sync::kWeights].period == sync::kAutoPeriod ? adapt(turn)
                                                                 : mention_stretch(turn);
  return plan;
}

void Exchanger::plan_apply(Lane& lane, StepPlan& plan) {
  if (lane.stage != Stage::kReadyToApply) return;
  plan.apply |= lane.transfer.due;
  if (lane.first == sync::kWeights) plan.applied = lane.transfer.fragment;
  lane.stage = Stage::kIdle;
}

void Exchanger::plan_snapshot(Lane& lane, StepPlan& plan, std::uint64_t step,
                              sync::Fragment fragment) {
  invariant(lane.stage == Stage::kIdle && !state_transfer_, "a snapshot overwrites no exchange");
  plan.snapshot |= lane.transfer.due;
  if (lane.first == sync::kWeights) {
    plan.snapshotted = fragment;
    plan.packs = packed_ && !lane.transfer.is_last;
    lane.transfer.packed = packed_ && plan.packs ? &*packed_ : nullptr;
  }
  lane.transfer.fragment = fragment;
  lane.stage = Stage::kFetching;
  lane.snapshot_step = step;
  for (DeliveryLog::Track& track : lane.sent) track.snapshot_step = step;
}

void Exchanger::plan_turn(Lane& lane, StepPlan& plan, Instant now) {
  const std::size_t fragment = lane.next_fragment;
  lane.next_fragment = (fragment + 1) % lane.tracks.size();
  lane.sent = lane.tracks.subspan(fragment, 1);
  lane.transfer.is_last = false;
  plan_snapshot(lane, plan, steps_ + 1, schedule_.groups[lane.first].fragments[fragment]);
  if (!is_clocked(lane)) return;
  lane.owes_last = true;
  lane.transfer.pace = clock_->send(fragment, {steps_ + 1, now}, period_of(lane));
  lane.transfer.options = schedule_.options_at(run_);
}

void Exchanger::plan_last(Lane& lane, StepPlan& plan) {
  lane.sent = lane.tracks;
  lane.transfer.is_last = true;
  plan_snapshot(lane, plan, steps_, {});
  if (!is_clocked(lane)) return;
  lane.owes_last = false;
  lane.transfer.pace = clock_->last_pace();
  lane.transfer.options = schedule_.options_at({run_.workers, run_.rounds, 1});
}

bool Exchanger::end_step(Turn& turn) {
  for (Lane& lane : lanes_) launch(turn, lane, false);
  return schedule_.overlap || complete(turn);
}

void Exchanger::launch(Turn& turn, Lane& lane, bool wait) {
  sync::Transfer& transfer = lane.transfer;
  if (lane.stage != Stage::kFetching || !replica_->staging_arrived(transfer.due, wait)) return;
  transfer.round = round_;
  if (transfer.due[sync::kTables]) {
    transfer.tables = replica_->tables();
    transfer.run_step = std::max(transfer.run_step + 1, job_step_);
  }
  transfer.steps =
      lane.snapshot_step -
      std::ranges::min(lane.sent, {}, &DeliveryLog::Track::delivered_step).delivered_step;
  transfer.fresh_until = freshness_.fresh_until(lane.snapshot_step);
  transfer.usual_gap = usual_gap_;
  transfer.base_round = base_round_;
  transfer.follows_partial = lane.sent.front().was_partial;
  lane.launched_center = turn.view.center;
  lane.launched_job_step = turn.view.job_step();
  turn.start(lane.channel, transfer);
  lane.stage = Stage::kExchanging;
  lane.launched_at = turn.now;
  round_deadline_ = {};
}

void Exchanger::receive(Turn& turn, Lane& lane) {
  const auto& [busy, result, ended_at] = turn.view.transfers[lane.channel];
  if (lane.stage != Stage::kExchanging || busy) return;
  trace::add(trace::Track::kExchange, "exchange", lane.launched_at, ended_at);
  // The first request that goes unanswered may yet be served, by a shard that was only frozen.
  const bool used_its_round = result.served || !lane.sent.front().was_partial;
  if (lane.first == sync::kWeights) {
    last_took_ = result.whole ? std::optional(ended_at - lane.launched_at) : std::nullopt;
    const double distance = result.whole ? measure_distance(turn.now) : NAN;
    if (lane.transfer.fragment.first == 0) began_at_ = lane.launched_at;
    if (result.whole) freshness_.note({lane.launched_job_step, lane.snapshot_step});
    // The chief tells by this count whether a lone exchange has happened.
    if ((result.whole || period() != protocol::kNoBudget) &&
        lane.transfer.fragment.end == SIZE_MAX) {
      ++counts_.exchanges;
      if (schedule_.on_exchange) report(turn, lane, distance);
    }
    if (result.whole) base_round_ = lane.transfer.round;
    if (clock_) clock_->hear(result.timing, ended_at);
  }
  replica_->store_staging(lane.transfer, result.whole);
  lane.stage = Stage::kStoring;
  Objection& objection = schedule_.fixed_delay ? unheeded_ : objection_;
  objection = std::max(objection, result.objection);
  deliveries_.note({lane.sent, result, lane.launched_center, turn.view.center,
                    lane.first == sync::kWeights, !lane.transfer.tables.empty()});
  // A worker that is cut off stays behind, and takes the center when it is back.
  if (round_ != 0) round_ = std::max(round_ + (used_its_round ? 1 : 0), turn.view.round);
}

bool Exchanger::advance(Turn& turn, Lane& lane, bool needed) {
  const bool wait = needed && turn.is_idle;
  launch(turn, lane, wait);
  receive(turn, lane);
  if (lane.stage == Stage::kStoring && replica_->staging_arrived(lane.transfer.due, wait))
    lane.stage = Stage::kReadyToApply;
  if (!needed) return true;
  objection_ = std::max(objection_, std::exchange(unheeded_, Objection::kNone));
  // Any other exchange has the links' deadline.
  if (lane.stage == Stage::kExchanging && lane.transfer.round != 0)
    round_deadline_.wait(turn, schedule_.patience, "the worker of rank {} to reach the exchange");
  return lane.is_quiet();
}

bool Exchanger::collect(Turn& turn) {
  bool is_quiet = true;
  for (Lane& lane : lanes_) is_quiet = advance(turn, lane, true) && is_quiet;
  return is_quiet;
}

bool Exchanger::complete(Turn& turn) {
  if (!collect(turn)) return false;
  StepPlan plan;
  for (Lane& lane : lanes_) plan_apply(lane, plan);
  if (plan.apply.any()) replica_->pass(plan);
  return true;
}

void Exchanger::repeat_last_exchange(const CenterView& view) {
  if (round_ != 0) round_ = std::max(round_, view.round);
  StepPlan plan;
  for (Lane& lane : lanes_) {
    plan_apply(lane, plan);
    if (std::ranges::any_of(lane.tracks, [&](const DeliveryLog::Track& track) {
          return track.delivered_step != steps_ || track.delivered_center != view.center;
        }))
      plan_last(lane, plan);
  }
  replica_->pass(plan);
}

bool Exchanger::settle(Turn& turn) {
  // Rows that a shard's absence has held back go once an exchange has found it again.
  constexpr int kMostLastExchanges = 2;
  while (finish_state_transfer(turn) && complete(turn)) {
    const auto owes = [&](const Lane& lane) {
      return lane.snapshot_step != steps_ || lane.owes_last ||
             (lane.transfer.due[sync::kTables] && replica_->owes_rows());
    };
    if (last_exchanges_ == kMostLastExchanges || objection_ != Objection::kNone ||
        std::ranges::none_of(lanes_, owes)) {
      last_exchanges_ = 0;
      return true;
    }
    if (restore_rows(turn)) continue;
    ++last_exchanges_;
    StepPlan plan;
    for (Lane& lane : lanes_) {
      if (owes(lane)) plan_last(lane, plan);
    }
    replica_->pass(plan);
  }
  return false;
}

void Exchanger::begin_state_transfer(Turn& turn, Operation operation, float* arena) {
  invariant(!state_transfer_, "state transfers come one at a time");
  state_transfer_ = {operation, arena != nullptr ? arena : replica_->host().weights.data()};
  state_transfer_->share = schedule_.share;
  if (operation != Operation::kPull) state_transfer_->tables = replica_->tables();
  if (operation == Operation::kPull && arena == nullptr)
    state_transfer_->center_copy = lanes_.front().transfer.center_copy;
  turn.wake_at(turn.now);
}

void Exchanger::begin_frozen_transfer(Turn& turn, Operation operation) {
  begin_state_transfer(turn, operation);
  state_transfer_->center_copy = nullptr;
  state_transfer_->takes_frozen = true;
}

bool Exchanger::restore_rows(Turn& turn) {
  if (!turn.view.wants_restore || replica_->tables().empty()) return false;
  begin_state_transfer(turn, Operation::kRestore);
  return true;
}

bool Exchanger::finish_state_transfer(Turn& turn) {
  if (!state_transfer_) return true;
  const Operation operation = state_transfer_->operation;
  const bool is_own = state_transfer_->arena == replica_->host().weights.data();
  const bool takes_frozen = state_transfer_->takes_frozen;
  const bool adopts = operation == Operation::kPull && is_own && !takes_frozen;
  if (!state_transfer_runs_) {
    if (!collect(turn)) return false;
    // Before a pull too, so that nothing is still on its way to or from the host's copy.
    if (operation == Operation::kPull && is_own) replica_->expect_weights();
    if (operation == Operation::kSeed) replica_->fetch_weights();
    if (operation == Operation::kLend) replica_->fetch_frozen();
    state_transfer_center_ = turn.view.center;
    if (adopts) base_round_ = std::max<std::uint64_t>(turn.view.round, 1) - 1;
    state_transfer_->base_round = base_round_;
    turn.start(kStateChannel, *state_transfer_);
    state_transfer_runs_ = true;
  }
  const TransferState& state = turn.view.transfers[kStateChannel];
  if (state.busy) return false;
  state_transfer_.reset();
  state_transfer_runs_ = false;
  if (operation == Operation::kSeed) objection_ = std::max(objection_, state.result.objection);
  if (operation == Operation::kPull && is_own && state.result.whole)
    takes_frozen ? replica_->store_frozen() : replica_->store_weights();
  if (is_own) replica_->release_weights();
  if (!adopts) return true;
  for (Lane& lane : lanes_) {
    lane.stage = Stage::kIdle;
    lane.snapshot_step = steps_;
    lane.owes_last = false;
  }
  deliveries_.note_adoption(steps_, state_transfer_center_);
  if (clock_) clock_->restart();
  freshness_.note({turn.view.job_step(), steps_});
  round_ = 0;
  last_exchanges_ = 0;
  objection_ = unheeded_ = Objection::kNone;
  return true;
}

void Exchanger::adapt(Turn& turn) {
  const Mark now{steps_, turn.now, schedule_.processor_times()};
  const std::optional<Mark> before = std::exchange(mark_, now);
  if (!before || !last_took_) return;
  const auto steps = static_cast<double>(now.steps - before->steps);
  const double step_cost =
      to_seconds(now.taken.own - before->taken.own) * schedule_.compute_threads / steps;
  const double exchange_cost = to_seconds(now.taken.background - before->taken.background);
  tuner_.observe({to_seconds(now.time - before->time) / steps, clock_ ? 0 : to_seconds(*last_took_),
                  step_cost > 0 ? std::max(exchange_cost, 0.0) / step_cost : 0});

  const std::uint64_t period = this->period();
  const auto [less, more] = std::minmax(period, logged_period_);
  if (4 * more < 5 * less || now.time < next_log_) return;
  const PeriodTuner::Sample& estimate = tuner_.estimate();
  turn.effects.notes.push_back(fmt::format(
      "communication period {}: a step takes {:.3g} ms, and an exchange {:.3g} ms{}", period,
      1000 * estimate.step_seconds,
      1000 * (clock_ ? clock_->delay_seconds() : estimate.exchange_seconds),
      estimate.cost_in_steps > 0
          ? fmt::format(" and the processor time of {:.2g} steps", estimate.cost_in_steps)
          : ""));
  logged_period_ = period;
  next_log_ = now.time + std::chrono::seconds(1);
}

void Exchanger::mention_stretch(Turn& turn) {
  const std::uint64_t wanted = period_of(lanes_.front());
  if (!clock_ || period() / 2 <= std::max(wanted, logged_period_)) return;
  logged_period_ = period();
  turn.effects.notes.push_back(fmt::format(
      "an exchange takes {:.3g} ms, so this worker asks for a communication period of {}, not {}",
      1000 * clock_->delay_seconds(), logged_period_, wanted));
}

double Exchanger::measure_distance(Instant now) {
  if (now < next_distance_ && !schedule_.on_exchange) return NAN;
  const Duration cost_before = schedule_.processor_times().own;
  double squares = 0;
  double seen = 0;
  double count = 0;
  for (std::size_t index = 0; index < layout_->variables().size(); ++index) {
    const Variable& variable = layout_->variables()[index];
    if (is_frozen(variable) || variable.options.policy == Policy::kByRows) continue;
    const Interval own =
        schedule_.share.empty() ? Interval{0, variable.size} : schedule_.share[index];
    squares += kernels::cpu::sum_of_squares(variable.in(lanes_.front().transfer.arena) + own.begin,
                                            own.size());
    seen += static_cast<double>(own.size());
    count += static_cast<double>(variable.size);
  }
  if (seen > 0) squares *= count / seen;  // Other processes' shares are taken to be alike.
  // An elastic result is the moving rate times the gap, and any other is the gap itself.
  const protocol::Method& method = schedule_.groups[sync::kWeights].method;
  const bool is_elastic = sync::algorithms().at(method.algorithm).is_elastic;
  const double distance = std::sqrt(squares) / (is_elastic ? method.moving_rate : 1);
  if (!std::isfinite(distance)) return NAN;
  if (count > 0) usual_gap_ = static_cast<float>(distance / std::sqrt(count));
  ++counts_.distances;
  counts_.distance_sum += distance;
  next_distance_ = now + 400 * (schedule_.processor_times().own - cost_before);
  return distance;
}

void Exchanger::report(const Turn& turn, const Lane& lane, double distance) {
  const protocol::Work totals{.exchange_bytes = turn.view.exchange_bytes,
                              .stall_seconds = replica_->stall_clock().seconds()};
  const protocol::Work own = totals.beyond(std::exchange(reported_, totals));
  schedule_.on_exchange({counts_.exchanges, lane.snapshot_step, own.exchange_bytes,
                         to_seconds(turn.view.transfers[lane.channel].ended_at - began_at_),
                         distance, own.stall_seconds});
}

}  // namespace easgd::worker
