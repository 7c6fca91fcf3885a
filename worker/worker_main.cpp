#include <fmt/core.h>

#include <atomic>
#include <future>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/worker.h"
#include "worker/chief/chief.h"
#include "worker/training/trainer.h"

namespace easgd {
namespace worker {
namespace {

/// The chief's duties go on a thread of their own, so that saving and evaluating stall no step.
ExitCode lead_and_train(Chief& chief, Trainer& trainer) {
  std::atomic<bool> chief_ended{false};
  auto leading = std::async(std::launch::async, [&] {
    const std::shared_ptr<void> at_exit(nullptr, [&](void* /*unused*/) { chief_ended = true; });
    return chief.run();
  });
  trainer.run([&] { return stop_requested() || chief_ended; });
  return leading.get();
}

ExitCode run(const std::vector<std::string>& arguments, const Registries& registries) {
  const Usage usage{"easgd-worker", "CONFIG", "Trains as one worker or as the chief of a cluster.",
                    "easgd-worker job.yaml --task-index 0", task_flags()};
  const auto flags = Flags::parse(usage, arguments);
  if (!flags) return ExitCode::kFinished;
  catch_stop_signals();
  keep_freed_pages();
  Recipe recipe(join_job(*flags, "worker"), registries);
  const Job& job = recipe.job();
  if (job.settings.placement.log_device_placement) {
    for (const std::string& line : recipe.layout().describe()) log::info(line);
  }

  const bool leads = job.task == job.roles.chief;
  const bool trains = job.roles.rank_of(job.task).has_value();
  std::optional<Dataset> data;
  if (trains) {
    recipe.check_memory(1);
    data = recipe.load(Split::kTrain);
  }
  std::optional<RunDirectory> run_dir;
  if (job.settings.run_dir) {
    run_dir.emplace(*job.settings.run_dir);
  } else if (leads) {
    run_dir = RunDirectory::make_fresh(flags->operand());
    log::copy_to(run_dir->log_file(short_name(job.task)));
  }

  if (!trains) return Chief(recipe, run_dir.value(), flags->has("resume")).run();
  if (!leads) return Trainer(recipe, *data, run_dir).run(stop_requested);
  Chief chief(recipe, *run_dir, flags->has("resume"));
  Trainer trainer(recipe, *data, run_dir);
  return lead_and_train(chief, trainer);
}

}  // namespace
}  // namespace worker

int worker_main(int argc, const char* const* argv, const Registries& registries) {
  return run_program([&] { return worker::run({argv + 1, argv + argc}, registries); });
}

}  // namespace easgd
