#include "worker/native/trainer.h"

#include <fmt/format.h>

#include "easgd/base/log.h"
#include "worker/worker_shell.h"

namespace easgd::worker {
namespace {

bool has_rows(RowFeed& feed, StallClock& stall_clock) {
  bool has_come = false;
  stall_clock.count([&] { has_come = feed.await_rows(); });
  return has_come;
}

}  // namespace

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

  std::optional<ServerRows> rows;
  std::optional<RowFeed> row_feed;
  if (auto client = training.connect_rows(static_cast<std::uint32_t>(rank)))
    row_feed.emplace(feed, training.make_model(), rows.emplace(std::move(client)),
                     training.row_feed_shape());
  WorkerShell worker(training, replica, run, host,
                     {.samples = row_feed ? &*row_feed : &feed, .rows = rows ? &*rows : nullptr});
  try {
    while (worker.running()) {
      if (!row_feed) {
        replica.compute_gradients(feed, worker.rate_factor());
      } else if (has_rows(*row_feed, replica.stall_clock())) {
        replica.compute_gradients(*row_feed, worker.rate_factor());
      } else {
        continue;
      }
      const StepPlan plan = worker.plan_step();
      replica.step(plan, {});
      if (row_feed) replica.push_gradients(*row_feed);
      worker.end_step();
    }
    return worker.finish();
  } catch (const std::exception& failure) {
    worker.fail(failure);
    throw;
  }
}

}  // namespace easgd::worker
