#include "worker/chief/chief.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "easgd/base/text.h"

namespace easgd::worker {
namespace {

using namespace std::chrono_literals;
using protocol::Outcome;
using protocol::Phase;

constexpr Duration kReviewInterval = 1s;
constexpr Duration kLogInterval = 5s;
/// How long others get for each of their last acts once this process has been told to stop.
constexpr Duration kPatienceWhenStopping = 4s;
constexpr Duration kStoreCheckInterval = 250ms;

}  // namespace

Chief::Chief(Training& training, RunStore& store, Recorder& recorder, std::uint64_t seed)
    : training_(training),
      job_(training.job()),
      algorithm_(job_.settings.elastic.algorithm()),
      store_(store),
      start_(store.start()),
      recorder_(recorder),
      generations_(seed),
      state_{.has_weights = true, .term = start_.term, .run_id = start_.run_id},
      summary_{.outcome = Outcome::kFinished, .algorithm = job_.settings.elastic.algorithm_name},
      roll_call_(training, alarms_),
      // A program's own loss may be of any kind, such as one that wanders about zero.
      training_losses_(training.has_data() && !training.has_own_loop() ? 10 : 200),
      copy_(training, store) {
  summary_.work = copy_.manifest().work;
  summary_.hashed_tables = training.id_counts();
  state_.job_step = summary_.work.steps;
  if (algorithm_.is_elastic) summary_.moving_rate = training.moving_rate();
  if (const auto& link = job_.settings.network.emulate) summary_.emulated_link = link->describe();
}

bool Chief::advance(Turn& turn, const News& news) {
  news_ = news;
  own_bytes_ = turn.view.wire_bytes;
  turn.stopping = turn.stopping || !news.task_failure.empty();
  if (!entered_at_) entered_at_ = turn.now;
  if (turn.view.transfers[0].busy || stage_ == Stage::kLeft) return stage_ == Stage::kLeft;
  if (RowKeeper* rows = store_.rows()) rows->follow(state_.generation, copy_.manifest().work.steps);
  try {
    if (turn.now >= next_store_check_) check_store(turn);
    if (stage_ == Stage::kPulling || (stage_ != Stage::kLeft && refill(turn))) take_turn(turn);
  } catch (const ClaimLost&) {  // The stage is taken again, if the store can be had back.
    next_store_check_ = {};
    turn.wake_at(turn.now);
  } catch (const tables::RowsUnavailable& cause) {
    miss_rows(turn, cause);
  }
  if (stage_ == Stage::kLeft) return true;
  if (state_.generation != 0) copy_.report(turn);
  raise_alarms(turn);
  return false;
}

void Chief::check_store(Turn& turn) {
  next_store_check_ = turn.now + kStoreCheckInterval;
  const std::string before = store_.place();
  const RunStore::Standing standing = store_.check();
  if (standing == RunStore::Standing::kHeld) return;
  if (standing == RunStore::Standing::kDeposed) {
    is_deposed_ = true;
    stage_ = Stage::kLeft;
    return;
  }
  saves_soon_ = true;
  if (has_last_pass_ || has_model_) add_checkpoint(turn);
  if (has_model_ && summary_.outcome != Outcome::kFailed) store_.save_model();
  if (standing == RunStore::Standing::kRemade) {
    return alarms_.raise(turn, Alarms::Kind::kDirectory,
                         before +
                             " was removed under the job, which has made it again; its earlier "
                             "checkpoints and metrics are gone");
  }
  end_with(Outcome::kFailed,
           fmt::format("another job has taken {}, so this one has stopped, and has "
                       "saved its center in {}",
                       before, store_.place()));
  if (stage_ < Stage::kSupervising) throw Error(summary_.reason);
}

void Chief::raise_alarms(Turn& turn) {
  if (state_.directive.phase != Phase::kTraining || alarms_.standing() == announced_alarms_) return;
  turn.effects.reason = announced_alarms_ = alarms_.standing();
}

void Chief::take_turn(Turn& turn) {
  switch (stage_) {
    case Stage::kAwaitingAdmission:
      await_admission(turn);
      break;
    case Stage::kSeekingSurvivors:
      if (turn.view.generation != 0 || turn.stopping ||
          has_lasted(turn, job_.settings.network.lease + protocol::kTimeToReconnect))
        join(turn);
      break;
    case Stage::kSeeding:
      seed(turn);
      break;
    case Stage::kSupervising:
      supervise(turn);
      break;
    case Stage::kStopping:
      stop(turn);
      break;
    case Stage::kDraining:
      drain(turn);
      break;
    case Stage::kAwaitingCenter:
      pull(turn);
      break;
    case Stage::kPulling:
      take_center(turn);
      break;
    case Stage::kScoring:
      score(turn);
      break;
    case Stage::kDismissing:
      recorder_.catch_up();
      enter(turn, Stage::kAwaitingLeavers);
      break;
    case Stage::kAwaitingLeavers:
      if (!is_done_waiting(turn, turn.view.present == 0, "the workers and evaluators to leave"))
        break;
      // They may have taken the last center.
      if (const protocol::Status& first = news_.statuses.front();
          first.generation == state_.generation) {
        summary_.work.wire_bytes = std::max(
            summary_.work.wire_bytes, first.directive.earlier.wire_bytes + first.total.wire_bytes);
      }
      leave(true);
      break;
    case Stage::kLeft:
      break;
  }
}

void Chief::enter(Turn& turn, Stage stage) {
  stage_ = stage;
  entered_at_.reset();
  stopping_since_.reset();
  deadline_ = {};
  turn.wake_at(turn.now);
}

bool Chief::has_lasted(Turn& turn, Duration duration) const {
  turn.wake_at(*entered_at_ + duration);
  return turn.now >= *entered_at_ + duration;
}

bool Chief::has_other_trainers() const {
  return job_.roles.trainers != std::vector{job_.task} || job_.roles.is_open;
}

void Chief::await_admission(Turn& turn) {
  const NetworkSettings& network = job_.settings.network;
  const CenterView& view = turn.view;
  if (!deadline_.has_begun()) turn.announce(state_, false);
  if (!view.admitted && !turn.stopping) {
    if (!start_.already_finished || !has_lasted(turn, std::min<Duration>(network.timeout / 2, 3s)))
      return deadline_.wait(turn, network.patience(), "the servers to admit this chief");
    turn.effects.notes.emplace_back("the run has already finished");
    return leave(true);
  }
  const bool is_closed = view.admitted && view.directive.phase == Phase::kClosed;
  if (is_closed && training_.plan(copy_.manifest()).budget_steps > 0) {
    throw Error("the servers belong to a job that is over; start them afresh",
                ExitCode::kPeerUnreachable);
  }
  if (!view.admitted || is_closed) {
    turn.effects.notes.emplace_back(is_closed ? "the servers' job is already over"
                                              : "stopped before the job began");
    is_closed ? hear_end(view) : end_with(Outcome::kInterrupted, {});
    return leave(true);
  }
  if (view.generation != 0 || !start_.was_left_open || !has_other_trainers()) return join(turn);
  turn.effects.notes.emplace_back(
      "the last chief left the job open; waiting a moment for workers that have outlived it");
  enter(turn, Stage::kSeekingSurvivors);
}

void Chief::join(Turn& turn) {
  const CenterView& view = turn.view;
  if (view.generation == 0) return turn.stopping ? seed(turn) : open(turn);
  store_.rejoin();
  recorder_.rejoin();
  turn.effects.notes.emplace_back("joining the job that is under way");
  state_.generation = view.generation;
  state_.directive = view.directive;
  copy_.join(view.directive);
  if (RowKeeper* rows = store_.rows()) rows->set_step_offset(view.directive.row_step_offset);
  check_frozen(turn);
  hear_end(view);
  order(turn, view.directive.phase);
  begin_supervising(turn);
}

void Chief::open(Turn& turn) {
  copy_.fill();
  if (store_.rows() != nullptr) {
    copy_.return_to_checkpoint();
    state_.job_step = copy_.manifest().work.steps;
  }
  const Plan plan = training_.plan(copy_.manifest());
  summary_.work = copy_.manifest().work;
  store_.begin(summary_.work.steps, plan.budget_steps);
  if (!plan.warning.empty()) turn.effects.warnings.push_back(plan.warning);
  copy_.open(plan.data);
  recorder_.reopen();
  state_.generation = generations_.next() | 1U;
  state_.directive = {
      .budget_steps = plan.budget_steps,
      .max_steps = plan.max_steps,
      .earlier = summary_.work,
      .cut = plan.data.cut,
      .fingerprint = plan.data.fingerprint,
      .earlier_passes = plan.data.earlier_passes,
      .earlier_samples = plan.data.earlier_samples,
      .earlier_steps = plan.data.earlier_steps,
      .content = plan.data.content,
      .row_step_offset = store_.rows() != nullptr ? store_.rows()->step_offset() : 0,
      .samples_a_step = static_cast<std::uint32_t>(job_.settings.train.samples_a_step()),
      .period = static_cast<std::uint32_t>(std::min<std::uint64_t>(
          algorithm_.exchanges_once ? UINT32_MAX : job_.settings.elastic.communication_period,
          UINT32_MAX)),
      .run_id = state_.directive.run_id != 0 ? state_.directive.run_id : start_.run_id,
      .fixed_shares = job_.settings.train.deterministic,
      .has_tables = copy_.has_tables(),
      .dedicated_chief = job_.roles.has_dedicated_chief(),
      .evaluators = static_cast<std::uint32_t>(job_.cluster.tasks("evaluator").size()),
      .weight_limit = static_cast<float>(job_.settings.elastic.weight_limit),
      .outlier_ratio = static_cast<float>(job_.settings.elastic.outlier_ratio),
      .frozen_hash = copy_.hash_frozen()};
  state_.frozen_hash = state_.directive.frozen_hash;
  state_.lacks_frozen = false;
  order(turn, Phase::kSeeding);
  enter(turn, Stage::kSeeding);
}

void Chief::seed(Turn& turn) {
  if (turn.stopping) {
    end_with(Outcome::kInterrupted, {});
    return leave(true);
  }
  if (!turn.view.confirmed || !turn.view.whole || turn.view.wants_restore || !fill_rows(turn))
    return deadline_.wait(turn, job_.settings.network.timeout,
                          "the servers to take the first weights");
  rows_missed_since_.reset();
  order(turn, Phase::kTraining);
  begin_supervising(turn);
}

void Chief::begin_supervising(Turn& turn) {
  store_.mark_open(true);
  // Frozen weights may be random, and every task that has them may die.
  saves_soon_ = saves_soon_ || (state_.directive.frozen_hash != 0 && !start_.checkpoint);
  if (start_.pinned) {
    alarms_.raise(turn, Alarms::Kind::kPinned,
                  fmt::format("the center got far worse earlier in this run, and checkpoint {} is "
                              "from before that; once that is dealt with, remove the file `pinned` "
                              "from each checkpoint",
                              *start_.pinned));
  }
  idle_ = {};
  reviewed_at_ = logged_at_ = turn.now;
  next_summary_ = turn.now + job_.settings.metrics.summary_interval;
  observe(false);
  recorder_.pass_score(saved_step_ = summary_.work.steps);
  enter(turn, Stage::kSupervising);
}

void Chief::supervise(Turn& turn) {
  const CenterView& view = turn.view;
  if (view.ending() || summary_.outcome == Outcome::kFailed) return begin_draining(turn);
  if (turn.stopping) {
    end_with(Outcome::kInterrupted, {});
    return enter(turn, Stage::kStopping);
  }
  const Center center = judge_center(turn);
  if (center == Center::kBehind) return reopen(turn);
  if (!saved_at_) saved_at_ = turn.now;
  const CheckpointSettings& every = job_.settings.checkpoint;
  const Duration age = turn.now - *saved_at_;
  const std::uint64_t steps = view.job_step();
  std::optional<Purpose> purpose;
  if (center != Center::kCurrent) {
    purpose.reset();
  } else if (has_done_its_epochs(view.ledger->coverage, steps)) {
    purpose = Purpose::kLastPass;
  } else if (age >= every.interval || (view.any_stopping && age > 1s) || saves_soon_ ||
             steps >= saved_step_ + every.every_steps.value_or(protocol::kNoBudget)) {
    purpose = Purpose::kCheckpoint;
  } else if (recorder_.is_score_due(steps, turn.now) && view.evaluators == 0 &&
             !algorithm_.exchanges_once) {
    purpose = Purpose::kScore;
  } else if (copy_.has_faded_slots(turn)) {
    purpose = Purpose::kSlots;
  }
  const Instant next_review = std::min(next_summary_, reviewed_at_ + kReviewInterval);
  if (!purpose && turn.now < next_review) return turn.wake_at(next_review);
  if (!review(turn)) return begin_draining(turn);
  if (purpose) begin_pull(turn, *purpose);
}

bool Chief::review(Turn& turn) {
  const Progress& progress = recorder_.progress();
  const protocol::Status& first = news_.statuses.front();
  observe(turn.now >= next_summary_);
  roll_call_.take(turn, first.trainers, false);
  if (!first.data_fault.empty() && !alarms_.stands(Alarms::Kind::kData)) {
    alarms_.raise(turn, Alarms::Kind::kData,
                  printable(first.data_fault) +
                      ", so an epoch is not one pass; give every worker the same data, or name "
                      "each one's own files with {worker} in data.train");
  }
  if (!alarms_.stands(Alarms::Kind::kRows) &&
      std::ranges::any_of(news_.statuses,
                          [](const auto& each) { return each.load.rows.bad_pushes > 0; })) {
    alarms_.raise(
        turn, Alarms::Kind::kRows,
        "servers have dropped or scaled down gradients of rows that were not finite, or far "
        "too large; their logs name the workers");
  }
  if (turn.now >= next_loss_ && !algorithm_.exchanges_once) {
    watch_loss(turn, training_losses_, roll_call_.median_loss(first.trainers), "training");
    next_loss_ = turn.now + kReviewInterval;
  }
  if (turn.now >= next_summary_) next_summary_ = turn.now + job_.settings.metrics.summary_interval;
  // Time that this process spent saving, or suspended, is not the workers' idleness.
  idle_ += std::min(turn.now - std::exchange(reviewed_at_, turn.now), kReviewInterval);
  // Steps that are refused over and over get the job nowhere.
  const std::uint64_t done = turn.view.ledger ? turn.view.ledger->coverage.done.count() : 0;
  if (std::exchange(reviewed_done_, done) != done) outliers_when_done_ = progress.done().outliers;
  const bool is_refused = progress.done().outliers > outliers_when_done_ + 2;
  if (std::exchange(reviewed_steps_, progress.done().steps) != progress.done().steps && !is_refused)
    idle_ = {};
  if (is_refused && idle_ > job_.settings.network.timeout) {
    end_with(
        Outcome::kFailed,
        "the only updates that still come are far larger than the others were, and are refused; "
        "if that is as it should be, set elastic.outlier_ratio: none");
    return false;
  }
  if (!roll_call_.unreachable().empty() && idle_ > job_.settings.network.timeout) {
    end_with(Outcome::kPeerLost,
             "nobody is left to train on the files of " + roll_call_.unreachable());
    return false;
  }
  if (idle_ > job_.settings.network.patience()) {
    end_with(Outcome::kPeerLost,
             fmt::format("gave up after {:.0f} s of waiting for {}; check the workers' logs, or "
                         "raise network.timeout_seconds",
                         to_seconds(idle_), awaited(turn.view)));
    return false;
  }
  if (turn.now - logged_at_ < kLogInterval) return true;
  logged_at_ = turn.now;
  turn.effects.notes.push_back(
      idle_ < kLogInterval
          ? progress.line()
          : fmt::format("waiting for {} ({:.0f} s)", awaited(turn.view), to_seconds(idle_)));
  return true;
}

std::string Chief::awaited(const CenterView& view) const {
  if (view.first_is_down) return "the first server's count of steps";
  if (!roll_call_.unreachable().empty()) return roll_call_.unreachable();
  if (!job_.settings.train.deterministic || view.others_steps > 0 ||
      view.awaited_rank >= job_.roles.trainers.size())
    return "any worker to take a step";
  return job_.roles.trainers[view.awaited_rank].device().to_string() +
         " to start, since train.deterministic needs every worker";
}

void Chief::stop(Turn& turn) {
  const CenterView& view = turn.view;
  // Its own shard stops with it whether or not the job does.
  const bool asks_workers = job_.roles.servers == std::vector{job_.task} && has_other_trainers();
  if (!news_.task_failure.empty()) {
    end_with(Outcome::kFailed, news_.task_failure);
  } else if (news_.whole_job_stops || view.ending() ||
             (asks_workers ? view.trainer_stopping : view.all_stopping)) {
    return begin_draining(turn);
  } else if (!has_lasted(turn, 1s)) {
    return;
  }
  turn.effects.notes.emplace_back("leaving; the job goes on, and this chief can join it again");
  closes_ = false;
  observe();
  const bool has_learnt = summary_.work.steps > copy_.manifest().work.steps || copy_.is_unsaved();
  algorithm_.exchanges_once || (!has_learnt && !news_.task_failure.empty())
      ? leave(false)
      : begin_pull(turn, Purpose::kLastCheckpoint);
}

bool Chief::is_done_waiting(Turn& turn, bool gone, const char* awaited) {
  const Duration timeout = job_.settings.network.timeout;
  if (turn.stopping && !stopping_since_) stopping_since_ = turn.now;
  if ((turn.view.confirmed && gone) || has_lasted(turn, timeout) ||
      (stopping_since_ && turn.now > *stopping_since_ + kPatienceWhenStopping))
    return true;
  deadline_.wait(turn, timeout + 1s, awaited);
  return false;
}

void Chief::begin_draining(Turn& turn) {
  // A chief before this one may have saved it.
  const Manifest& copy = copy_.manifest();
  has_last_pass_ = has_last_pass_ || (!copy_.is_unsaved() &&
                                      has_done_its_epochs(copy.data->coverage, copy.work.steps));
  hear_end(turn.view);
  if (summary_.outcome == Outcome::kFinished && !has_last_pass_)
    roll_call_.take(turn, news_.statuses.front().trainers, true);
  order(turn, Phase::kDraining);
  enter(turn, Stage::kDraining);
}

void Chief::drain(Turn& turn) {
  // A restarted shard may have yet to hear of a worker whose only exchange is still to come.
  const bool are_done = turn.view.working == 0 && (turn.view.whole || !algorithm_.exchanges_once);
  if (!is_done_waiting(turn, are_done, "the workers' last exchanges")) return;
  if (turn.view.working != 0)
    turn.effects.warnings.emplace_back("going on without some workers' last exchange");
  hear_end(turn.view);
  observe();
  if (has_last_pass_) {
    purpose_ = Purpose::kLastCheckpoint;
    return enter(turn, Stage::kScoring);
  }
  const protocol::JobDirective& directive = state_.directive;
  // Such a center may be finite and yet ruined, and must not push sound checkpoints out.
  const bool has_diverged = summary_.outcome == Outcome::kFailed &&
                            std::ranges::count(summary_.workers, protocol::Activity::kDiverged,
                                               &protocol::TrainerRecord::activity) > 0;
  const bool has_stepped = summary_.work.steps > directive.earlier.steps;
  if (start_.already_finished || has_diverged ||
      (summary_.outcome == Outcome::kFailed && !has_stepped))
    return conclude(turn);
  if (!algorithm_.exchanges_once || !has_stepped ||
      summary_.work.exchanges > directive.earlier.exchanges)
    return begin_pull(turn, Purpose::kLastCheckpoint);
  turn.effects.warnings.emplace_back(
      "the workers went before they were averaged, so their steps are lost");
  if (may_reopen(turn)) return open(turn);
  if (summary_.outcome == Outcome::kFinished)
    end_with(Outcome::kPeerLost, "no worker stayed to be averaged");
  conclude(turn);
}

void Chief::conclude(Turn& turn) {
  const protocol::JobDirective& directive = state_.directive;
  const std::uint64_t steps = summary_.work.steps - directive.earlier.steps;
  if (summary_.outcome == Outcome::kFinished && !has_last_pass_ && steps < directive.max_steps &&
      directive.max_steps != protocol::kNoBudget) {
    alarms_.raise(
        turn, Alarms::Kind::kBudget,
        fmt::format("every worker's loop ended by itself, after {} of the {} steps of train.steps",
                    summary_.work.steps, directive.earlier.steps + directive.max_steps));
  }
  // Before the workers go, since one of them would have to take over from a chief that dies here.
  save_summary();
  order(turn, Phase::kSaved);
  enter(turn, Stage::kDismissing);
}

void Chief::observe(bool summarize) {
  const protocol::Status& first = news_.statuses.front();
  recorder_.observe(first, summarize);
  if (first.generation != state_.generation) return;
  summary_.work += recorder_.progress().done().beyond(summary_.work);
  copy_.note_first_loss(first.first_loss);
  summary_.workers = first.trainers;
  for (protocol::TrainerRecord& record : summary_.workers) {
    if (record.device.empty() && record.rank < job_.roles.trainers.size())
      record.device = job_.roles.trainers[record.rank].device().to_string();
  }
  summary_.shards.clear();
  const Layout& layout = training_.layout();
  for (std::size_t shard = 0; shard < layout.shard_count(); ++shard) {
    summary_.shards.push_back(
        {layout.shard_device(shard).to_string(),
         (layout.shard_size(shard) - layout.frozen_size(shard)) * sizeof(float),
         news_.statuses[shard].load});
  }
}

void Chief::order(Turn& turn, Phase phase) {
  state_.directive.phase = std::max(state_.directive.phase, phase);
  state_.directive.outcome = summary_.outcome;
  if (phase != Phase::kTraining) turn.effects.reason = announced_alarms_ = summary_.reason;
  turn.announce(state_);
}

void Chief::end_with(Outcome outcome, const std::string& reason) {
  summary_.outcome = std::max(summary_.outcome, outcome);
  if (summary_.reason.empty()) summary_.reason = reason;
}

void Chief::hear_end(const CenterView& view) {
  const std::string reason = reason_in(news_.statuses);
  has_only_heard_ = has_only_heard_ || (summary_.reason.empty() && !reason.empty());
  end_with(view.directive.outcome, reason);
  state_.directive.spent = view.directive.spent;
}

void Chief::fail(const std::exception& failure) {
  const auto* ours = dynamic_cast<const Error*>(&failure);
  const ExitCode code = ours != nullptr ? ours->code() : ExitCode::kFailed;
  end_with(code == ExitCode::kPeerUnreachable ? Outcome::kPeerLost : Outcome::kFailed,
           failure.what());
  try {
    is_deposed_ = store_.check() == RunStore::Standing::kDeposed;
    if (is_deposed_) return;
    if (copy_.is_unsaved()) store_.add_checkpoint(copy_.manifest());
  } catch (const std::exception&) {  // The first failure is the one to tell.
  }
  try {
    // A chief that is cut off or displaced must not end a job that others may carry on.
    leave(closes_ && (code == ExitCode::kFailed || state_.directive.phase != Phase::kTraining));
  } catch (const ClaimLost&) {
    is_deposed_ = true;
  }
}

void Chief::save_summary() {
  if (state_.generation == 0 || start_.already_finished) return;
  summary_.generation = state_.generation;
  summary_.alarm = alarms_.raised();
  summary_.skipped_rows = training_.skipped_rows();
  if (training_.has_data()) {
    const Manifest& copy = copy_.manifest();
    const std::uint64_t done = copy.data->coverage.done.count();
    const std::uint64_t counted = copy.data->earlier_samples + done;
    const std::uint64_t stepped = has_model_ ? summary_.work.samples : copy.work.samples;
    summary_.missed_and_repeated = {has_last_pass_ ? 0 : training_.plan(copy).missed_samples,
                                    stepped - std::min(stepped, counted)};
  }
  try {
    Summary saved = summary_;
    saved.work.wire_bytes += own_bytes_;
    store_.save_summary(saved);
  } catch (const Error& failure) {
    end_with(Outcome::kFailed, failure.what());
  }
}

void Chief::leave(bool closes) {
  save_summary();
  if (closes && state_.generation != 0) store_.mark_open(false);
  state_.activity = protocol::Activity::kLeft;
  stage_ = Stage::kLeft;
  if (!closes || state_.generation == 0) return;
  state_.directive.phase = Phase::kClosed;
  state_.directive.outcome = summary_.outcome;
}

}  // namespace easgd::worker
