// The half of the chief that looks after the center: it refills shards, and pulls, saves and
// scores.

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <utility>

#include "easgd/base/invariant.h"
#include "kernels/cpu/flat.h"
#include "worker/chief/chief.h"

namespace easgd::worker {
namespace {

using namespace std::chrono_literals;
using protocol::Operation;
using protocol::Outcome;
using protocol::Phase;

/// From a restarted shard's refill until the workers have given it back their rows.
constexpr Duration kTimeToRestore = 2s;
/// Likewise, until they have told shard 0 what they know.
constexpr Duration kTimeToReport = 3s;
constexpr const char* kDiverged =
    "training diverged: the center or its loss is not finite; lower optimizer.learning_rate";

}  // namespace

bool Chief::refill(Turn& turn) {
  const bool is_seeding = state_.directive.phase == Phase::kSeeding;
  // The stage gets a turn after each, however often the shards ask.
  if (const auto done = std::exchange(refilling_, std::nullopt)) {
    if (done == Operation::kSeed && turn.view.transfers[0].result.refused())
      throw Error("the weights to start from are not finite, or beyond elastic.weight_limit");
    if (done == Operation::kRestore && copy_.has_tables() && !is_seeding)
      rows_back_at_ = turn.now + kTimeToRestore;
    if (done == Operation::kPull && turn.view.transfers[0].result.whole) check_frozen(turn);
    turn.wake_at(turn.now);
  } else if (turn.view.wants_weights && !is_seeding && may_reopen(turn)) {
    reopen(turn);
    return false;
  } else if (turn.view.wants_weights) {
    refilling_ = Operation::kSeed;
    copy_.seed(turn);
  } else if (turn.view.wants_restore) {
    refilling_ = Operation::kRestore;
    copy_.restore(turn);
  } else if (turn.view.wants_frozen) {
    refilling_ = Operation::kLend;
    copy_.lend_frozen(turn);
  } else if (state_.lacks_frozen && turn.view.has_frozen && turn.view.whole) {
    refilling_ = Operation::kPull;
    copy_.take_frozen(turn);
  }
  return !refilling_;
}

void Chief::check_frozen(Turn& turn) {
  state_.frozen_hash = copy_.hash_frozen();
  state_.lacks_frozen = state_.frozen_hash != state_.directive.frozen_hash;
  if (state_.lacks_frozen) {
    turn.effects.warnings.emplace_back(
        "this chief lacks the job's frozen weights, and saves nothing until a worker has sent "
        "them");
  }
  turn.announce(state_);
}

bool Chief::may_reopen(const Turn& turn) const {
  return !has_last_pass_ && !has_model_ && !turn.stopping &&
         summary_.outcome == Outcome::kFinished &&
         turn.view.directive.outcome == Outcome::kFinished &&
         turn.view.directive.phase < Phase::kSaved;
}

void Chief::reopen(Turn& turn) {
  open(turn);
  turn.effects.warnings.push_back(fmt::format(
      "a server has restarted, and {} after {} steps",
      store_.rows() != nullptr
          ? "no live task has what it held, so the job goes back to its last checkpoint,"
          : "no live worker can refill it, so the job goes on from the chief's copy of the center,",
      copy_.manifest().work.steps));
}

bool Chief::fill_rows(Turn& turn) {
  turn.wake_at(turn.now + 5ms);
  return store_.rows() == nullptr || store_.rows()->fill();
}

Chief::Center Chief::judge_rows(const Turn& turn) {
  using protocol::RowState;
  Center rows = Center::kCurrent;
  for (std::size_t server = 0; store_.rows() != nullptr && server < news_.statuses.size();
       ++server) {
    const protocol::Status& status = news_.statuses[server];
    const RowState state = status.load.rows.state;
    const bool is_ours = status.generation == state_.generation;
    // Until the order to train is confirmed, a status may be from before the rows were sent.
    if (is_ours && state == RowState::kEmpty && turn.view.confirmed) return Center::kBehind;
    if (is_ours && state == RowState::kUnset && turn.view.reachable) store_.rows()->greet(server);
    if (!is_ours || state < RowState::kCopying) rows = Center::kUnsure;
  }
  return rows;
}

void Chief::miss_rows(Turn& turn, const Error& cause) {
  if (!rows_missed_since_) rows_missed_since_ = turn.now;
  if (turn.now - *rows_missed_since_ > job_.settings.network.timeout)
    throw Error(cause.what(), cause.code());
  turn.effects.notes.push_back(std::string(cause.what()) + "; trying again");
  turn.wake_at(turn.now + 50ms);
  if (stage_ == Stage::kPulling) return enter(turn, Stage::kAwaitingCenter);
  if (stage_ != Stage::kScoring) return;
  if (purpose_ != Purpose::kLastCheckpoint) {
    if (added_checkpoint_) store_.keep_checkpoint();
    return end_pull(turn);
  }
  // The last checkpoint has the rows, unless it could not be made.
  if (turn.stopping || copy_.is_unsaved()) {
    turn.effects.warnings.emplace_back("the model file was not written; `easgd export` makes one");
    end_with(turn.stopping ? Outcome::kInterrupted : Outcome::kPeerLost,
             turn.stopping ? "" : cause.what());
    return closes_ ? conclude(turn) : leave(false);
  }
  refills_rows_ = true;
}

// Replicas hear of each other's work late, so a sound refill lacks a little of the copy too. That
// is dealt out again.
Chief::Center Chief::judge_center(Turn& turn) {
  const CenterView& view = turn.view;
  const protocol::Ledger* ledger = view.current_ledger();
  if (const Center rows = judge_rows(turn); rows != Center::kCurrent) return rows;
  if (stage_ == Stage::kSupervising) rows_missed_since_.reset();
  if (!view.whole || view.wants_restore || ledger == nullptr || state_.lacks_frozen)
    return Center::kUnsure;
  const std::uint64_t slack = 3 * std::uint64_t{state_.directive.samples_a_step} *
                              (news_.statuses.front().wanted_steps +
                               view.ranks * job_.settings.elastic.communication_period);
  if (copy_.beyond(ledger->coverage.done) <= slack) return Center::kCurrent;
  if (!lagging_since_ || lagging_since_->first != view.center)
    lagging_since_ = {view.center, turn.now};
  return turn.now > lagging_since_->second + kTimeToReport && copy_.beyond(ledger->dealt) > slack
             ? Center::kBehind
             : Center::kUnsure;
}

bool Chief::has_done_its_epochs(const Coverage& coverage, std::uint64_t steps) const {
  const protocol::JobDirective& directive = state_.directive;
  // Where any number of workers may come, only the count tells that none is missing.
  return coverage.is_complete(directive.cut) &&
         (directive.cut.parts != 0 || steps >= directive.earlier.steps + directive.budget_steps);
}

void Chief::begin_pull(Turn& turn, Purpose purpose) {
  purpose_ = purpose;
  if (purpose == Purpose::kCheckpoint && algorithm_.exchanges_once) return end_pull(turn);
  enter(turn, Stage::kAwaitingCenter);
}

void Chief::pull(Turn& turn) {
  added_checkpoint_ = false;
  if (turn.now < rows_back_at_ && !has_lasted(turn, 2 * kTimeToRestore))
    return turn.wake_at(rows_back_at_);
  const Center center = judge_center(turn);
  if (purpose_ != Purpose::kLastCheckpoint) {
    if (center != Center::kCurrent) return enter(turn, Stage::kSupervising);
  } else if (center == Center::kBehind && may_reopen(turn)) {
    return reopen(turn);
  } else if (center == Center::kBehind ||
             (center == Center::kUnsure && turn.stopping && has_lasted(turn, 2 * kTimeToReport))) {
    if (store_.rows() != nullptr) copy_.return_to_checkpoint();
    turn.effects.warnings.push_back(fmt::format(
        "the servers do not have the center, so the run keeps the chief's copy, after {} steps",
        copy_.manifest().work.steps));
    summary_.work = copy_.manifest().work;
    if (copy_.is_unsaved()) add_checkpoint(turn);
    return closes_ ? conclude(turn) : leave(false);
  } else if (center == Center::kUnsure || !turn.view.confirmed) {
    return deadline_.wait(turn, job_.settings.network.timeout + 1s,
                          state_.lacks_frozen ? "a worker to send the job's frozen weights"
                                              : "every server to hold its part of the center");
  }
  observe(false);
  copy_.begin_pull(turn,
                   purpose_ == Purpose::kScore   ? CenterCopy::Parts::kCenter
                   : purpose_ == Purpose::kSlots ? CenterCopy::Parts::kSlots
                                                 : CenterCopy::Parts::kBoth,
                   summary_.work);
  enter(turn, Stage::kPulling);
}

void Chief::take_center(Turn& turn) {
  const bool is_last = purpose_ == Purpose::kLastCheckpoint;
  if (!copy_.end_pull(turn)) {
    turn.announce(state_);
    return is_last ? enter(turn, Stage::kAwaitingCenter) : end_pull(turn);
  }
  if (purpose_ == Purpose::kSlots) return end_pull(turn);
  const Manifest& copy = copy_.manifest();
  state_.job_step = copy.work.steps;
  turn.announce(state_, false);
  if (!std::ranges::all_of(training_.layout().variables(), [&](const Variable& each) {
        return is_frozen(each) ||
               kernels::cpu::all_within(each.in(store_.center().data()), each.size, FLT_MAX);
      })) {
    copy_.note_saved();
    throw Error(kDiverged);
  }
  if (purpose_ != Purpose::kScore) add_checkpoint(turn);
  if (purpose_ == Purpose::kLastPass && has_done_its_epochs(copy.data->coverage, copy.work.steps)) {
    has_last_pass_ = true;
    if (!added_checkpoint_) end_with(unsaved_outcome_, alarms_.standing());
    return begin_draining(turn);
  }
  enter(turn, Stage::kScoring);
}

void Chief::add_checkpoint(Turn& turn) {
  invariant(state_.generation != 0 && state_.directive.phase >= Phase::kTraining,
            "only a center that was seeded is saved");
  try {
    Manifest manifest = copy_.manifest();
    manifest.work.wire_bytes += own_bytes_;
    store_.add_checkpoint(manifest);
    copy_.note_saved();
    added_checkpoint_ = true;
    alarms_.clear(Alarms::Kind::kCheckpoint);
    rows_missed_since_.reset();
  } catch (const tables::RowsUnavailable&) {
    throw;
  } catch (const Error& failure) {
    const bool is_away = failure.code() == ExitCode::kPeerUnreachable;
    unsaved_outcome_ = is_away ? Outcome::kPeerLost : Outcome::kFailed;
    if (purpose_ == Purpose::kLastCheckpoint) end_with(unsaved_outcome_, failure.what());
    alarms_.raise(turn, Alarms::Kind::kCheckpoint,
                  fmt::format("no checkpoint could be made at step {}: {}. Older checkpoints are "
                              "unharmed{}",
                              copy_.manifest().work.steps, failure.what(),
                              is_away ? "" : "; free some space"));
  }
}

void Chief::score(Turn& turn) {
  const bool is_last = purpose_ == Purpose::kLastCheckpoint;
  if (refills_rows_ && !turn.stopping && !fill_rows(turn))
    return deadline_.wait(turn, job_.settings.network.timeout,
                          "the servers to take their rows back");
  if (recorder_.can_score() && (is_last || turn.view.evaluators == 0) &&
      news_.task_failure.empty()) {
    const std::optional<Evaluation> found = recorder_.score(store_.center(), !is_last);
    recorder_.pass_score(summary_.work.steps);
    if (found) summary_.eval = found;
    if (found && !std::isfinite(found->loss)) {
      if (added_checkpoint_) store_.drop_checkpoint();
      copy_.note_saved();
      throw Error(kDiverged);
    }
    if (found) watch_loss(turn, scores_, found->loss, "evaluation");
  }
  if (added_checkpoint_) store_.keep_checkpoint();
  if (!is_last) {
    rows_missed_since_.reset();
    return end_pull(turn);
  }
  if (summary_.outcome != Outcome::kFailed || alarms_.stands(Alarms::Kind::kCheckpoint))
    store_.save_model();
  has_model_ = true;
  closes_ ? conclude(turn) : leave(false);
}

void Chief::watch_loss(Turn& turn, LossWatch& watch, double loss, const char* kind) {
  const std::uint64_t steps =
      &watch == &scores_ ? copy_.manifest().work.steps : summary_.work.steps;
  watch.observe(loss, steps, copy_.manifest().first_loss);
  if (!scores_.is_far_worse() && !training_losses_.is_far_worse())
    return alarms_.clear(Alarms::Kind::kCenter);
  if (alarms_.stands(Alarms::Kind::kCenter)) return;
  const auto pinned = store_.pin_checkpoint(watch.sound_steps());
  alarms_.raise(
      turn, Alarms::Kind::kCenter,
      fmt::format(
          "the center has got far worse: its {} loss is {:.4g} at step {}, and was {:.4g}. {}",
          kind, watch.last(), steps, watch.best(),
          pinned ? fmt::format("Checkpoint {0} is from before that, and will be kept; `easgd "
                               "export --checkpoint {0}` gives its model",
                               *pinned)
                 : "No checkpoint is from before that"));
}

void Chief::end_pull(Turn& turn) {
  if (purpose_ == Purpose::kScore) {
    recorder_.pass_score(summary_.work.steps);
  } else if (purpose_ != Purpose::kSlots) {
    ++state_.checkpoints;
    turn.announce(state_);
    saved_step_ = summary_.work.steps;
    saved_at_.reset();
    saves_soon_ = false;
  }
  enter(turn, Stage::kSupervising);
}

}  // namespace easgd::worker
