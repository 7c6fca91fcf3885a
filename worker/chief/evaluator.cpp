#include "worker/chief/evaluator.h"

#include "easgd/base/log.h"
#include "easgd/base/signals.h"
#include "worker/chief/recorder.h"

namespace easgd::worker {

using protocol::Outcome;
using protocol::Phase;

ExitCode run_evaluator(Training& training, const std::optional<RunDirectory>& run,
                       const TaskHooks& host) {
  const Job& job = training.job();
  Recorder recorder(training, run);
  if (!recorder.can_score()) throw InputError("an evaluator needs evaluation data; set data.eval");
  if (run) make_folder(run->path());
  std::vector<float> center(training.layout().arena_size());
  const auto client = training.connect(protocol::kFirstEvaluatorId + job.task.index, host.onlooker);
  const auto rows =
      training.connect_rows(protocol::kFirstEvaluatorId + job.task.index, host.should_stop);
  if (rows) recorder.read_rows_from(*rows);
  const Duration patience = job.settings.network.patience();
  const CheckpointSettings& every = job.settings.checkpoint;

  protocol::ClientState state;
  CenterView view;
  for (bool last = false; !last && !host.should_stop();) {
    const Instant due = Clock::now() + every.interval;
    const std::uint64_t due_step =
        view.others_steps + every.every_steps.value_or(protocol::kNoBudget);
    const auto over = [&](const CenterView& v) {
      return v.directive.phase >= Phase::kSaved || host.should_stop();
    };
    if (state.generation != 0) {
      client->await(every.interval, [&](const CenterView& v) {
        return over(v) || v.superseded || Clock::now() > due || v.others_steps >= due_step ||
               recorder.is_score_due(v.directive.earlier.steps + v.others_steps, Clock::now());
      });
    }
    state.generation = 0;  // It follows whichever generation the servers have.
    client->announce(state);
    view = client->require("the chief to open the job, and every server to hold its part", patience,
                           [&](const CenterView& v) {
                             return (v.confirmed && v.admitted && v.whole && v.generation != 0) ||
                                    host.should_stop() ||
                                    (over(v) && v.directive.outcome != Outcome::kFinished);
                           });
    last = over(view);
    if (host.should_stop() || (last && view.directive.outcome != Outcome::kFinished)) break;
    const bool joins = recorder.progress().fraction() == 0 && view.others_steps == 0 && !last;
    state.generation = view.generation;
    client->announce(state);
    recorder.observe(client->statuses().front(), false);
    if (rows) rows->join(view.generation);
    try {
      if (!joins && client->run({protocol::Operation::kPull, center.data()}).whole)
        recorder.score(center, false);
    } catch (const tables::RowsUnavailable& cause) {
      log::warning(std::string("the center was not scored: ") + cause.what());
    }
    recorder.pass_score(view.directive.earlier.steps + view.others_steps);
  }
  state.activity = protocol::Activity::kLeft;
  client->leave(state);
  if (host.should_stop() || view.directive.outcome == Outcome::kInterrupted)
    return stop_exit_code();
  if (view.directive.outcome == Outcome::kFinished) return ExitCode::kFinished;
  throw Error(protocol::kJobFailed + client->reason(), protocol::exit_code(view.directive.outcome));
}

}  // namespace easgd::worker
