// The half of a worker that joins a job and trains.

#include "worker/worker.h"

#include <fmt/format.h>

#include <cmath>
#include <utility>

#include "easgd/base/invariant.h"

namespace easgd::worker {
namespace {

using namespace std::chrono_literals;
using protocol::Activity;
using protocol::Objection;
using protocol::Operation;
using protocol::Phase;

constexpr int kMostRetries = 3;

ExchangeSchedule schedule_of(const Training& training, const Worker::Hooks& hooks) {
  const Job& job = training.job();
  const Settings& settings = job.settings;
  ExchangeSchedule schedule{
      .groups = training.groups(),
      .overlap = settings.elastic.overlap,
      .in_rounds = settings.elastic.algorithm().is_synchronous || settings.train.deterministic,
      .is_clocked = settings.elastic.algorithm().has_clocked_rounds,
      .samples_a_step = settings.train.samples_a_step(),
      .fixed_delay = settings.train.deterministic,
      .patience = settings.network.patience(),
      .compute_threads = training.compute_threads(),
      .options_at = [&elastic = settings.elastic](
                        const sync::RunState& run) { return elastic.options_at(run); },
      .share = hooks.share,
      .on_exchange = hooks.on_exchange};
  if (hooks.processor_times) schedule.processor_times = hooks.processor_times;
  const std::size_t rank = job.roles.rank_of(job.task).value();
  const std::size_t trainers = job.roles.trainer_count();
  for (sync::ParameterGroup& group : schedule.groups) {
    const std::uint64_t period = group.period;
    if (!schedule.overlap || schedule.in_rounds || period == sync::kAutoPeriod) continue;
    group.phase = trainers == 0 ? rank % period
                                : period / trainers * rank + period % trainers * rank / trainers;
  }
  return schedule;
}

bool is_interrupted(const Turn& turn) {
  return turn.view.ending() || turn.view.superseded || turn.stopping;
}

}  // namespace

Worker::Worker(const Training& training, Replica& replica, Hooks hooks)
    : training_(training),
      job_(training.job()),
      replica_(replica),
      hooks_(std::move(hooks)),
      exchanger_(replica, training.layout(), schedule_of(training, hooks_)),
      lease_(hooks_.samples) {
  const std::vector<Variable>& variables = training.layout().variables();
  if (std::ranges::any_of(variables, is_frozen)) frozen_hash_ = replica.hash_frozen(variables);
}

bool Worker::advance(Turn& turn) {
  may_step_ = false;
  if (hooks_.rows != nullptr)
    hooks_.rows->client().join(state_.generation != 0 ? state_.generation : turn.view.generation);
  if (!exchanger_.finish_state_transfer(turn)) return false;
  if (stage_ != Stage::kTraining) tend_lease(turn, true);
  if (wanted_center_ != nullptr) return go_on_reading(turn);
  switch (stage_) {
    case Stage::kFindingJob:
    case Stage::kAwaitingAdmission:
      find_job(turn);
      break;
    case Stage::kAwaitingCenter:
    case Stage::kAdoptingCenter:
      adopt_center(turn);
      break;
    case Stage::kTakingFrozen:
      take_frozen(turn);
      break;
    case Stage::kEnteringRounds:
      // Or a shard might serve the round before it knows to wait for this worker.
      turn.view.confirmed ? enter(turn, Stage::kTraining) : wait(turn, "the servers to answer");
      break;
    case Stage::kTraining:
      train(turn);
      break;
    case Stage::kDelivering:
      if (!deliver_last_steps(turn)) break;
      state_.round = 0;
      report(turn, false);
      enter(turn, Stage::kTraining);
      break;
    case Stage::kStopping:
      stop(turn);
      break;
    case Stage::kSettling:
      settle(turn);
      break;
    case Stage::kBackingUp:
      back_up(turn);
      break;
    case Stage::kSettlingAgain:
      if (deliver_last_steps(turn)) enter(turn, Stage::kBackingUp);
      break;
    case Stage::kTakingCenter:
      takes_center_ = false;
      leave(turn);
      break;
    case Stage::kOutOfSteps:
    case Stage::kLeft:
      break;
  }
  return may_step_ || stage_ == Stage::kOutOfSteps || stage_ == Stage::kLeft;
}

void Worker::enter(Turn& turn, Stage stage) {
  stage_ = stage;
  entered_at_ = turn.now;
  deadline_ = {};
  turn.wake_at(turn.now);
}

void Worker::wait(Turn& turn, const char* awaited) {
  exchanger_.note_pause();
  refill(turn);
  deadline_.wait(turn, job_.settings.network.patience(), awaited);
}

bool Worker::refill(Turn& turn) {
  if (turn.view.wants_frozen && state_.frozen_hash == state_.directive.frozen_hash) {
    // The program may have changed them since.
    state_.frozen_hash = frozen_hash_ = replica_.hash_frozen(training_.layout().variables());
    turn.announce(state_);
    if (frozen_hash_ != state_.directive.frozen_hash) return false;
    exchanger_.begin_frozen_transfer(turn, Operation::kLend);
    return true;
  }
  if (!turn.view.wants_weights || !state_.has_weights || is_unsound())
    return exchanger_.restore_rows(turn);
  exchanger_.begin_state_transfer(turn, Operation::kSeed);
  return true;
}

bool Worker::go_on_reading(Turn& turn) {
  if (std::exchange(is_reading_, false)) {
    deadline_ = {};
    if (turn.view.transfers[Exchanger::kStateChannel].result.whole) {
      wanted_center_ = nullptr;
      return true;
    }
    state_.round = 0;  // Those who would wait for this worker may be needed for a refill.
    turn.announce(state_);
  } else if (!deadline_.has_begun() || (turn.view.confirmed && turn.view.whole)) {
    exchanger_.begin_state_transfer(turn, Operation::kPull, wanted_center_);
    is_reading_ = true;
    return false;
  }
  wait(turn, kWholeCenter);
  return false;
}

void Worker::find_job(Turn& turn) {
  const CenterView& view = turn.view;
  if (stage_ == Stage::kFindingJob && !deadline_.has_begun()) {
    state_ = {};
    turn.announce(state_);
  }
  if ((view.confirmed && view.directive.phase >= Phase::kSaved) || turn.stopping)
    return enter(turn, Stage::kOutOfSteps);
  // It stays until the center is saved, since it may yet be needed, as the chief or for more steps.
  const Activity activity = view.ending() ? Activity::kSettled : Activity::kWorking;
  if (std::exchange(state_.activity, activity) != activity) turn.announce(state_);
  if (view.ending()) {
    if (view.chief_present) deadline_ = Deadline::begun_at(turn.now);
    return deadline_.wait(turn, job_.settings.network.patience(), "the chief to save the center");
  }
  if (stage_ == Stage::kFindingJob) {
    if (view.confirmed && view.generation != 0) return enter(turn, Stage::kAwaitingAdmission);
    return deadline_.wait(turn, job_.settings.network.timeout, "the chief to open the job");
  }
  if (!view.admitted || !view.whole || view.generation == 0)
    return wait(turn,
                "an earlier process with this task's index to fall silent, and for every server");
  state_ = {.generation = view.generation,
            .work = view.rank_work,
            .directive = view.directive,
            .frozen_hash = frozen_hash_,
            .lacks_frozen = frozen_hash_ != view.directive.frozen_hash,
            .processes = hooks_.processes};
  lease_.join(view.directive, static_cast<std::uint32_t>(job_.roles.rank_of(job_.task).value()));
  await_center(turn);
  tend_lease(turn, true);
}

void Worker::await_center(Turn& turn) {
  state_.has_weights = false;
  state_.round = 0;  // Those who would wait for this worker may be needed for a refill.
  turn.announce(state_);
  enter(turn, Stage::kAwaitingCenter);
}

void Worker::adopt_center(Turn& turn) {
  const CenterView& view = turn.view;
  if (stage_ == Stage::kAdoptingCenter) {
    if (!view.transfers[Exchanger::kStateChannel].result.whole)
      return enter(turn, Stage::kAwaitingCenter);
    state_.has_weights = true;
    adopted_at_ = state_.work.steps;
    return joined_ ? enter(turn, Stage::kTraining) : complete_join(turn);
  }
  if (is_interrupted(turn)) return enter(turn, Stage::kTraining);  // Which knows what to do.
  if (!view.confirmed || !view.whole || !view.admitted) return wait(turn, kWholeCenter);
  if (state_.lacks_frozen) {
    if (!view.has_frozen)
      return wait(turn, "the chief or a worker to send the job's frozen weights");
    exchanger_.begin_frozen_transfer(turn, Operation::kPull);
    return enter(turn, Stage::kTakingFrozen);
  }
  exchanger_.begin_state_transfer(turn, Operation::kPull);
  enter(turn, Stage::kAdoptingCenter);
}

void Worker::take_frozen(Turn& turn) {
  if (turn.view.transfers[Exchanger::kStateChannel].result.whole) {
    turn.effects.notes.emplace_back("its frozen weights differed, so it has taken the job's");
    // If it keeps them in fewer bits, they differ still, and it will not lend them.
    state_.frozen_hash = frozen_hash_ = replica_.hash_frozen(training_.layout().variables());
    state_.lacks_frozen = false;
  }
  await_center(turn);
}

void Worker::complete_join(Turn& turn) {
  const protocol::Work& work = state_.work;
  if (job_.settings.elastic.algorithm().exchanges_once && work.steps > 0) {
    turn.effects.warnings.push_back(
        fmt::format("this rank's earlier {} steps were never averaged, and are lost{}", work.steps,
                    state_.directive.max_steps != protocol::kNoBudget
                        ? ", though they count towards train.steps"
                        : ""));
  }
  lease_.release({}, samples_behind());
  std::optional<std::string> file = optimizer_file();
  if (samples_behind() == 0) file.reset();
  if (!std::exchange(has_first_state_, true) && samples_behind() == 0) {
    file = training_.warm_start().optimizer_file(short_name(job_.task),
                                                 job_.roles.rank_of(job_.task).value_or(0));
  }
  if (file) replica_.restore_state(*file);

  replica_.reset_measures();
  base_ = work;
  base_.exchanges -= exchanger_.counts().exchanges;
  base_.distances -= exchanger_.counts().distances;
  base_.distance_sum -= exchanger_.counts().distance_sum;
  steps_at_join_ = saved_step_ = work.steps;
  saved_at_.reset();
  job_step_ = 0;
  joined_ = true;
  exchanger_.schedule().in_rounds ? enter_rounds(turn) : enter(turn, Stage::kTraining);
}

std::uint64_t Worker::samples_behind() const {
  return state_.directive.earlier.samples / std::max<std::size_t>(job_.roles.trainer_count(), 1) +
         state_.work.samples;
}

void Worker::enter_rounds(Turn& turn) {
  state_.round = exchanger_.enter_rounds(turn.view);
  turn.announce(state_);
  enter(turn, Stage::kEnteringRounds);
}

void Worker::train(Turn& turn) {
  const CenterView& view = turn.view;
  if (state_.activity != Activity::kWorking) return enter(turn, Stage::kOutOfSteps);
  if (view.superseded) {
    turn.effects.warnings.emplace_back(
        "the chief has opened the job anew; starting again from its center");
    joined_ = false;
    return enter(turn, Stage::kFindingJob);
  }
  if (is_interrupted(turn))
    return enter(turn, joined_ || turn.stopping ? Stage::kOutOfSteps : Stage::kFindingJob);
  if (!state_.has_weights) return await_center(turn);
  if (is_unsound()) return send_back(turn);
  if (refill(turn)) return;
  if (turn.now < rests_until_) return turn.wake_at(rests_until_);
  if (state_.wanted_steps == 0) {
    state_.wanted_steps = 2;  // Until the speed is known.
    turn.announce(state_);
  }
  take_data(view);
  const bool has_batch = lease_.has_batch(turn.is_idle);
  tend_lease(turn, !has_batch);
  if (!has_batch) return await_data(turn);
  if (looks_ahead_ && awaits_data_ahead(turn)) return;
  if (exchanger_.schedule().in_rounds && state_.round == 0) return enter_rounds(turn);
  follow_schedule(view);
  if (!has_stepped()) first_step_at_ = turn.now;
  deadline_ = {};
  may_step_ = true;
}

void Worker::tend_lease(Turn& turn, bool is_urgent) {
  if (state_.generation == 0) return;
  const CenterView& view = turn.view;
  Delivery delivery = exchanger_.delivery();
  if (hooks_.rows != nullptr) {
    const std::uint64_t steps = exchanger_.steps();
    delivery.steps =
        std::min(delivery.steps, steps - std::min(steps, hooks_.rows->undelivered_steps()));
  }
  const bool has_delivered = lease_.follow(view, delivery, exchanger_.steps());
  if (!view.first_is_down) sharers_ = std::max(view.working, 1U);
  exchanger_.freshness().set_pace(sharers_, exchanger_.period(), state_.wanted_steps);
  state_.job_step = std::max(state_.job_step, view.job_step());
  state_.fresh_until = exchanger_.freshness().fresh_until(exchanger_.steps());
  state_.queued = lease_.queued();
  state_.grant = lease_.grant();
  const bool is_idle = state_.queued == 0;
  const protocol::Holdings* news = lease_.news(view, turn.now, is_urgent || is_idle);
  if (news == nullptr) return;
  turn.effects.holdings = news;
  count_exchanges(view);
  turn.announce(state_, false);
  turn.effects.is_waiting = turn.effects.is_waiting || (has_delivered && is_idle);
}

void Worker::take_data(const CenterView& view) {
  lease_.accept_grant(view);
  const protocol::JobDirective& directive = state_.directive;
  if (lease_.queued() >= directive.samples_a_step) return;
  if (!view.first_is_down) return view.budget_dealt ? lease_.pad() : void();
  // With nobody to deal the budget out, each worker keeps within its share of what was left.
  const std::uint64_t left =
      directive.max_steps - std::min(directive.max_steps, view.others_steps + view.own_steps);
  const std::uint64_t limit = view.own_steps + left / sharers_;
  lease_.deal_itself(std::min(limit - std::min(limit, state_.work.steps), state_.wanted_steps),
                     view.ranks);
}

void Worker::look_ahead(std::uint64_t steps) {
  steps_ahead_ = std::max(steps_ahead_, steps);
  looks_ahead_ = true;
  asked_at_.reset();
}

bool Worker::awaits_data_ahead(Turn& turn) {
  const CenterView& view = turn.view;
  if (!asked_at_ && !view.budget_dealt) {
    asked_at_ = turn.now;
    state_.wanted_steps = std::max(state_.wanted_steps, steps_ahead_ + 2);
    turn.announce(state_);
  }
  return looks_ahead_ = asked_at_ && !view.confirmed && turn.now < *asked_at_ + 2s;
}

void Worker::await_data(Turn& turn) {
  const CenterView& view = turn.view;
  if (lease_.queued() >= state_.directive.samples_a_step) return turn.wake_at(turn.now);
  // The others must not wait for a worker that has no step left to take.
  if (view.budget_dealt && (state_.round != 0 || (lease_.owes(view) && !view.first_is_down)))
    return enter(turn, Stage::kDelivering);
  if (!deadline_.has_begun()) {
    turn.announce(state_, false);
    turn.effects.is_waiting = true;
  }
  if (std::exchange(others_steps_, view.others_steps) < view.others_steps)
    deadline_ = Deadline::begun_at(turn.now);
  wait(turn,
       view.budget_dealt ? "the other workers to finish their steps" : "every worker to be ready");
}

void Worker::follow_schedule(const CenterView& view) {
  const protocol::JobDirective& directive = state_.directive;
  const std::uint64_t own = state_.work.steps;
  // The others are taken to have kept pace since shard 0 last counted.
  const std::uint64_t lead = own - std::min(own, view.own_steps);
  job_step_ = directive.fixed_shares
                  ? own * job_.roles.trainer_count()
                  : std::max(job_step_, view.others_steps + own + lead * (sharers_ - 1));
  // So that all make as many exchanges for their own files. When the lengths arrive may vary.
  if (!directive.fixed_shares) exchanger_.shorten_periods(lease_.share_of_longest());
  exchanger_.set_job_step(directive.earlier.steps + job_step_);
  if (hooks_.rows != nullptr)
    hooks_.rows->client().set_step(directive.row_step_offset + directive.earlier.steps + job_step_ +
                                   1);
  const double budget = directive.budget_steps == protocol::kNoBudget
                            ? 0
                            : static_cast<double>(directive.earlier.steps + directive.budget_steps);
  if (budget > 0)
    progress_ = std::min(static_cast<double>(directive.earlier.steps + job_step_) / budget, 1.0);
  exchanger_.set_run_state({static_cast<double>(sharers_),
                            budget / sharers_ / static_cast<double>(period()), progress_});
  rate_factor_ = training_.pipeline().schedule().factor(
      directive.earlier.steps + job_step_, directive.earlier.steps + directive.budget_steps);
}

std::optional<StepPlan> Worker::plan_step(Turn& turn) {
  invariant(stage_ == Stage::kTraining && joined_ && state_.has_weights,
            "only a replica that came from the center steps");
  return exchanger_.plan_step(turn);
}

bool Worker::end_step(Turn& turn) {
  if (!exchanger_.end_step(turn)) return false;
  protocol::Work& work = state_.work;
  lease_.step();
  ++work.steps;
  owes_retry_ = false;
  work.samples += job_.settings.train.samples_a_step();
  const double seconds = to_seconds(turn.now - first_step_at_);
  work.seconds = base_.seconds + seconds;
  // Only here, so that the wait after the last step counts in neither.
  work.stall_seconds = base_.stall_seconds + replica_.stall_clock().seconds();
  // Enough to step on until the next heartbeats have been answered.
  const double steps_a_second =
      static_cast<double>(work.steps - steps_at_join_) / std::max(seconds, 1e-6);
  state_.wanted_steps =
      1 + steps_ahead_ +
      static_cast<std::uint64_t>(steps_a_second * (1 + 2 * to_seconds(turn.view.round_trip)));
  report(turn, false);

  // The interval starts after a save, which may itself take longer.
  if (!saved_at_) saved_at_ = turn.now;
  const CheckpointSettings& checkpoint = job_.settings.checkpoint;
  if (turn.now - *saved_at_ > checkpoint.interval ||
      (work.steps - saved_step_) * sharers_ >= checkpoint.every_steps.value_or(protocol::kNoBudget))
    save_state();
  return true;
}

void Worker::report(Turn& turn, bool wait) {
  protocol::Work& work = state_.work;
  const Measures running = replica_.measures(wait);
  loss_is_not_finite_ = !std::isfinite(running.score.loss_sum);
  if (work.scored == 0 && running.samples > 0 && state_.directive.earlier.steps == 0 &&
      !has_diverged())
    state_.first_loss = running.score.loss_sum / static_cast<double>(running.samples);
  if (!is_unsound()) {
    work.scored = base_.scored + running.samples;
    work.loss_sum = base_.loss_sum + running.score.loss_sum;
    work.correct = base_.correct + running.score.correct;
    work.norms = base_.norms + running.norms;
    work.squared_norms = base_.squared_norms + running.squared_norms;
  }
  count_exchanges(turn.view);
  if (state_.round != 0) state_.round = exchanger_.round();
  tend_lease(turn);
  turn.announce(state_, false);
}

void Worker::count_exchanges(const CenterView& view) {
  if (!joined_) return;
  protocol::Work& work = state_.work;
  work.exchanges = base_.exchanges + exchanger_.counts().exchanges;
  work.distances = base_.distances + exchanger_.counts().distances;
  work.distance_sum = base_.distance_sum + exchanger_.counts().distance_sum;
  const std::uint64_t of_rows = hooks_.rows != nullptr ? hooks_.rows->client().links().bytes() : 0;
  const protocol::Work bytes{.wire_bytes = view.wire_bytes + of_rows,
                             .exchange_bytes = view.exchange_bytes};
  work += bytes.beyond(std::exchange(counted_, bytes));
}

void Worker::save_state() {
  const auto file = has_diverged() ? std::nullopt : optimizer_file();
  if (file) replica_.stall_clock().count([&] { replica_.save_state(*file); });
  saved_at_.reset();
  saved_step_ = state_.work.steps;
}

void Worker::send_back(Turn& turn) {
  protocol::Work& work = state_.work;
  const bool was_healthy = work.steps - adopted_at_ > kHealthySteps;
  lease_.release(turn.view, samples_behind());
  state_.wanted_steps = 0;
  const char* cause = "has diverged";
  if (has_diverged()) {
    retries_ = was_healthy ? 1 : retries_ + 1;
    if (retries_ > kMostRetries) {
      give_up(turn);
      return enter(turn, Stage::kOutOfSteps);
    }
    owes_retry_ = !was_healthy;
    replica_.reset_state();
  } else if (exchanger_.objection() == Objection::kOutlier) {
    // It keeps its optimizer's state, since a fresh Adagrad's steps would be outliers themselves.
    cause = "has sent an update far larger than the other workers'";
    rest_ = std::clamp<Duration>(was_healthy ? 0s : 2 * rest_, 50ms, 1s);
    rests_until_ = turn.now + rest_;
    ++work.outliers;
  } else {
    cause = "has fallen far behind the center";
  }
  if (has_diverged() || turn.now >= next_warning_) {
    turn.effects.warnings.push_back(fmt::format(
        "this replica {} at its step {}; starting it again from the center", cause, work.steps));
    next_warning_ = turn.now + 15s;
  }
  ++work.reseeds;
  replica_.reset_measures();
  loss_is_not_finite_ = false;
  for (const auto field :
       {&protocol::Work::loss_sum, &protocol::Work::correct, &protocol::Work::squared_norms})
    base_.*field = work.*field;
  base_.scored = work.scored;
  base_.norms = work.norms;
  await_center(turn);
  tend_lease(turn, true);
}

void Worker::give_up(Turn& turn) {
  turn.effects.warnings.emplace_back("this replica keeps diverging, so it takes no more steps");
  const OptimizerPipeline& pipeline = training_.pipeline();
  const std::string unstable = job_.settings.elastic.stability_warning(
      job_.roles.trainer_count(), pipeline.plain_rate(), pipeline.rho());
  turn.effects.reason = fmt::format(
      "training diverged: the loss or the weights keep leaving all bounds, last at step {}; {}",
      state_.work.steps,
      unstable.find("moving rate") != std::string::npos && pipeline.plain_rate() < 1
          ? unstable
          : "lower optimizer.learning_rate, set optimizer.clip_norm, or scale the inputs");
  state_.activity = Activity::kDiverged;
  state_.has_weights = false;
  turn.announce(state_);
}

}  // namespace easgd::worker
