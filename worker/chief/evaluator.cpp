#include "worker/chief/evaluator.h"

#include <fmt/core.h>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/metrics/progress.h"
#include "worker/chief/best_model.h"

namespace easgd::worker {

using protocol::Outcome;
using protocol::Phase;

void announce_score(const Evaluation& score, const protocol::Work& done, MetricsLog& metrics) {
  Scalars scalars{{"loss", score.loss}, {"accuracy", score.accuracy}};
  if (score.auc) scalars.emplace_back("auc", *score.auc);
  metrics.write("eval", done, scalars);
  log::info(fmt::format("the center after {} steps: {}", done.steps, score.describe()));
}

ExitCode run_evaluator(Plan& plan, const std::optional<RunDirectory>& run) {
  const Job& job = plan.job();
  const Scorer scorer = plan.make_scorer();
  if (!scorer) throw InputError("an evaluator needs evaluation data; set data.eval");
  if (run) make_folder(run->path());
  MetricsLog metrics(run);
  BestModel best(plan, run);
  std::vector<float> center(plan.layout().arena_size());
  const std::vector<float*> pointers = plan.layout().pointers(center.data());
  const auto client = plan.connect(protocol::kEvaluatorRank + job.task.index);
  const Duration patience = job.settings.network.timeout + job.settings.network.lease;
  const CheckpointSettings& every = job.settings.checkpoint;

  protocol::Presence presence;
  CenterView view;
  Progress progress;
  for (bool last = false; !last && !stop_requested();) {
    const Instant due = Clock::now() + every.interval;
    const std::uint64_t due_step =
        view.others_steps + every.every_steps.value_or(protocol::kNoBudget);
    const auto over = [](const CenterView& v) {
      return v.state.phase >= Phase::kSaved || stop_requested();
    };
    if (presence.generation != 0) {
      client->await(every.interval, [&](const CenterView& v) {
        return over(v) || v.superseded || Clock::now() > due || v.others_steps >= due_step;
      });
    }
    presence.generation = 0;  // It follows whichever generation the servers have.
    client->announce(presence, true);
    view = client->require("the chief to open the job, and every server to hold its part", patience,
                           [&](const CenterView& v) {
                             return (v.confirmed && v.admitted && v.whole && v.generation != 0) ||
                                    stop_requested() ||
                                    (over(v) && v.state.outcome != Outcome::kFinished);
                           });
    last = over(view);
    if (stop_requested() || (last && view.state.outcome != Outcome::kFinished)) break;
    const bool joins = progress.fraction() == 0 && view.others_steps == 0 && !last;
    presence.generation = view.generation;
    client->announce(presence, true);
    progress.observe(client->statuses().front());
    if (joins) continue;  // Nothing has been learnt yet.
    if (client->run({protocol::Operation::kPull, pointers}).whole) {
      const Evaluation score = scorer(center.data());
      announce_score(score, progress.done(), metrics);
      best.offer(score, progress.done().steps, center.data());
    }
  }
  presence.activity = protocol::Activity::kLeft;
  client->leave(presence);
  if (stop_requested() || view.state.outcome == Outcome::kInterrupted) return stop_exit_code();
  if (view.state.outcome == Outcome::kFinished) return ExitCode::kFinished;
  throw Error("the job failed: " + client->reason(), protocol::exit_code(view.state.outcome));
}

}  // namespace easgd::worker
