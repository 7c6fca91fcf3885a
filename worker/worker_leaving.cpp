// The half of a worker that delivers its last steps, stands by for the chief, and leaves.

#include <fmt/format.h>

#include <utility>

#include "worker/worker.h"

namespace easgd::worker {
namespace {

using namespace std::chrono_literals;
using protocol::Activity;
using protocol::Operation;
using protocol::Phase;

/// How long a worker that was told to stop stays for the last checkpoint.
constexpr Duration kStayWhenStopping = 25s;
/// How long it tries to bring its last steps to a server that has just restarted.
constexpr Duration kDeliveryWhenStopping = 2s;

}  // namespace

void Worker::finish(Turn& turn, bool take_center) {
  takes_center_ = take_center;
  if (turn.stopping && joined_) turn.announce(state_);
  enter(turn, Stage::kStopping);
}

void Worker::stop(Turn& turn) {
  const CenterView& view = turn.view;
  const bool may_be_alone = turn.stopping && !view.ending();
  const Instant known_by = entered_at_ + (view.all_stopping && view.chief_present ? 5500ms : 500ms);
  if (may_be_alone && joined_ && turn.now < known_by) return turn.wake_at(known_by);
  leaves_alone_ = may_be_alone || !joined_;
  if (view.ending() && !view.superseded) outcome_ = view.directive.outcome;
  if (std::exchange(owes_retry_, false) && view.ending() && state_.activity == Activity::kWorking)
    give_up(turn);
  if (state_.activity != Activity::kWorking || !state_.has_weights || !has_stepped()) {
    return stand_by(turn);
  }
  report(turn, true);
  enter(turn, Stage::kSettling);
}

bool Worker::deliver_last_steps(Turn& turn) {
  const CenterView& view = turn.view;
  if (!awaits_shard_ && !exchanger_.settle(turn)) return false;
  awaits_shard_ = false;
  const bool has_pushed = hooks_.rows == nullptr || view.superseded || hooks_.rows->flush();
  tend_lease(turn, true);
  if (!lease_.owes(view) || is_unsound() || view.superseded) return true;
  const Duration patience = turn.stopping ? kDeliveryWhenStopping : job_.settings.network.timeout;
  if ((turn.stopping && (!view.ending() || !view.reachable)) ||
      view.directive.phase >= Phase::kSaved ||
      view.directive.outcome == protocol::Outcome::kFailed || turn.now > entered_at_ + patience) {
    if (exchanger_.delivery().steps != exchanger_.steps() || !has_pushed)
      turn.effects.warnings.emplace_back("this worker's last steps did not reach every server");
    return true;
  }
  if (!has_pushed) {
    awaits_shard_ = true;
    turn.wake_at(turn.now);
    wait(turn, "the servers to take the last gradients of rows");
  } else if (view.confirmed && view.whole && view.admitted &&
             !(view.wants_restore && !replica_.tables().empty())) {
    exchanger_.repeat_last_exchange(view);
    turn.wake_at(turn.now);
  } else {
    awaits_shard_ = true;
    wait(turn, kWholeCenter);
  }
  return false;
}

void Worker::settle(Turn& turn) {
  // A round would make a worker that leaves by itself wait for the others.
  const bool exchanges = !is_unsound() && !(leaves_alone_ && exchanger_.schedule().in_rounds);
  if (exchanges && !deliver_last_steps(turn)) return;
  if (leaves_alone_ && job_.settings.elastic.algorithm().exchanges_once)
    turn.effects.warnings.emplace_back(
        "leaving before the average, so this worker's steps are lost");
  save_state();
  report(turn, false);
  if (has_diverged() && state_.work.steps - adopted_at_ <= kHealthySteps) give_up(turn);
  stand_by(turn);
}

void Worker::stand_by(Turn& turn) {
  state_.round = 0;
  state_.has_weights = state_.has_weights && !is_unsound();
  if (leaves_alone_) return leave(turn);
  if (state_.activity == Activity::kWorking) state_.activity = Activity::kSettled;
  state_.wanted_steps = 0;
  enter(turn, Stage::kBackingUp);
}

void Worker::back_up(Turn& turn) {
  const CenterView& view = turn.view;
  // The deadline starts again for as long as the job gets on.
  const bool has_moved_on = view.directive.phase > state_.directive.phase;
  if (!deadline_.has_begun() || has_moved_on ||
      (!view.ending() && view.others_steps > others_steps_)) {
    if (has_moved_on) state_.directive = view.directive;
    others_steps_ = view.others_steps;
    deadline_ = {};
    turn.announce(state_);
  }
  if (turn.stopping && !stopping_since_) stopping_since_ = turn.now;
  const bool is_needed = view.chief_present && view.ending();
  if (view.directive.phase >= Phase::kSaved || view.superseded ||
      (stopping_since_ && (!is_needed || turn.now > *stopping_since_ + kStayWhenStopping))) {
    outcome_ =
        view.ending() && !view.superseded ? std::optional(view.directive.outcome) : std::nullopt;
    return leave(turn);
  }
  if (state_.has_weights && !is_unsound() && view.whole && view.admitted && has_stepped() &&
      (!turn.stopping || view.ending()) && view.directive.outcome != protocol::Outcome::kFailed &&
      lease_.owes(view))
    return enter(turn, Stage::kSettlingAgain);
  // Scoring may take long, and a chief that dies meanwhile needs a successor.
  if (is_needed) deadline_ = Deadline::begun_at(turn.now);
  wait(turn, view.ending() ? "the chief to save the center" : "the other workers to finish");
}

void Worker::leave(Turn& turn) {
  if (takes_center_ && joined_ && turn.view.directive.phase >= Phase::kSaved && turn.view.whole) {
    exchanger_.begin_state_transfer(turn, Operation::kPull);
    return enter(turn, Stage::kTakingCenter);
  }
  turn.effects.notes.push_back(fmt::format("leaving after {} steps and {} exchanges",
                                           state_.work.steps, state_.work.exchanges));
  tend_lease(turn, true);
  count_exchanges(turn.view);
  state_.activity = Activity::kLeft;
  enter(turn, Stage::kLeft);
}

void Worker::fail(const std::exception& failure) {
  // Trouble with peers, with its own config or with one of its processes says nothing about the
  // job's health.
  const auto* ours = dynamic_cast<const Error*>(&failure);
  const bool is_own =
      hooks_.processes == 1 && (ours == nullptr || ours->code() == ExitCode::kFailed);
  state_.activity = is_own ? Activity::kFailed : Activity::kLeft;
  stage_ = Stage::kLeft;
}

}  // namespace easgd::worker
