#include "worker/native/trainer.h"

#include <fmt/format.h>

#include "easgd/base/log.h"
#include "worker/worker_shell.h"

namespace easgd::worker {

ExitCode train(ConfiguredTraining& training, Feed& feed, const std::optional<RunDirectory>& run,
               const TaskHooks& host) {
  const Job& job = training.job();
  const std::size_t rank = job.roles.rank_of(job.task).value();
  NativeReplica replica(training.replica_spec(rank), training.open_devices());
  if (!training.device().warning.empty()) log::warning(training.device().warning);
  const bool keeps_data = job.settings.placement.keep_data_on_device && replica.keep_data(feed);
  log::info(fmt::format("training on {} ({}{}); {}", describe(training.device()),
                        replica.device().description(), keeps_data ? "; it holds the data" : "",
                        training.describe()));

  WorkerShell worker(training, replica, run, host, {.samples = &feed});
  try {
    while (worker.running()) {
      replica.compute_gradients(feed, worker.rate_factor());
      const StepPlan plan = worker.plan_step();
      replica.step(plan, {});
      worker.end_step();
    }
    return worker.finish();
  } catch (const std::exception& failure) {
    worker.fail(failure);
    throw;
  }
}

}  // namespace easgd::worker
