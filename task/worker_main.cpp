#include <unistd.h>

#include <thread>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/job/command_line.h"
#include "easgd/worker.h"
#include "task/colocated_services.h"
#include "worker/chief/evaluator.h"
#include "worker/native/trainer.h"

namespace easgd {
namespace {

/// Leaves stop signals to a thread that does nothing else.
void keep_signals_off_this_thread() {
  std::thread([] {
    while (true) ::pause();
  }).detach();
  block_stop_signals();
}

ExitCode run(const std::vector<std::string>& arguments, const Registries& registries) {
  const Usage usage{"easgd-worker", "CONFIG", "Runs one worker, chief or evaluator of a cluster.",
                    "easgd-worker job.yaml --task-index 0", task_flags()};
  const auto flags = Flags::parse(usage, arguments);
  if (!flags) return ExitCode::kFinished;
  catch_stop_signals();
  keep_signals_off_this_thread();
  prepare_for_traffic();
  worker::ConfiguredTraining training(join_job(*flags, "worker"), registries);
  const Job& job = training.job();
  if (job.settings.placement.log_device_placement) {
    for (const std::string& line : training.layout().describe()) log::info(line);
  }
  const EndWatch end_watch(job);
  // The chief goes on to check the settings, and to tell any servers that wait.
  if (job.task != job.roles.chief && job.is_over()) return ExitCode::kFinished;

  training.survey();
  if (job.task == job.roles.chief) training.count_ids(false);
  std::unique_ptr<Feed> feed;
  if (const auto rank = job.roles.rank_of(job.task)) {
    training.check_memory(1);
    feed = training.feed(*rank);
  }
  task::ColocatedServices services(training, end_watch, flags->operand());
  if (services.run() && !job.settings.run_dir)
    log::copy_to(services.run()->log_file(short_name(job.task)));
  return services.finish([&] {
    if (job.task.job == "evaluator")
      return worker::run_evaluator(training, services.run(), services.hooks());
    if (!feed) return ExitCode::kFinished;
    return worker::train(training, *feed, services.run(), services.hooks());
  });
}

}  // namespace

int worker_main(int argc, const char* const* argv, const Registries& registries) {
  return run_program([&] { return run({argv + 1, argv + argc}, registries); });
}

}  // namespace easgd
