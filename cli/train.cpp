#include <fmt/core.h>
#include <unistd.h>

#include <cmath>

#include "cli/commands.h"
#include "cli/local_job.h"
#include "cli/supervisor.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/cluster/sources.h"
#include "easgd/metrics/summary.h"
#include "easgd/transport/listen.h"
#include "worker/chief/run_store.h"
#include "worker/recipe.h"

namespace easgd::cli {
namespace {

/// Servers inherit sockets that already listen, so that nobody can take their ports in between, nor
/// while they restart.
std::vector<Launch> plan_launches(const Job& job, const RunDirectory& run,
                                  std::vector<Descriptor>& sockets) {
  const Roles& roles = job.roles;
  std::vector<std::string> common{run.config_file(), "--quiet", "--run-dir=" + run.path(),
                                  "--set=network.listen=null"};
  for (const auto* tasks : {&roles.servers, &roles.trainers}) {
    std::vector<std::string> addresses;
    while (addresses.size() < tasks->size()) {
      sockets.push_back(listen_on({"127.0.0.1", 0}));
      addresses.push_back(address_of(sockets.back()).to_string());
    }
    common.push_back(fmt::format("--{}-hosts={}", tasks->front().job, join(addresses, ",")));
  }
  // The children write to a pipe, whatever this writes to.
  if (!job.settings.metrics.print && ::isatty(STDOUT_FILENO) != 0)
    common.emplace_back("--set=metrics.print=false");
  if (job.accepts_changes) common.emplace_back("--resume");

  std::vector<Launch> launches;
  for (const auto* tasks : {&roles.servers, &roles.trainers}) {
    for (const Task& task : *tasks) {
      Launch launch{short_name(task), {program_path("easgd-" + task.job)}};
      launch.command.insert(launch.command.end(), common.begin(), common.end());
      launch.command.push_back(fmt::format("--task-index={}", task.index));
      if (task.job == "ps") {
        launch.socket = sockets[task.index].get();
        launch.command.push_back(fmt::format("--listen-fd={}", launch.socket));
      }
      launches.push_back(std::move(launch));
    }
  }
  return launches;
}

void tell_result(Console& console, const Summary& summary, const RunDirectory& run) {
  const protocol::Work& work = summary.work;
  const bool finished = summary.outcome == protocol::Outcome::kFinished;
  console.say(fmt::format("{} {} and {} in {:.1f} s.", finished ? "Finished" : "Stopped after",
                          counted(work.steps, "step"), counted(work.exchanges, "exchange"),
                          work.seconds));
  if (const auto& eval = summary.eval) {
    const std::string loss = fmt::format("loss {:.4f}{}", eval->loss,
                                         eval->auc ? fmt::format(", AUC {:.4f}", *eval->auc) : "");
    console.say(fmt::format("The center scores {} on {}.",
                            std::isnan(eval->accuracy)
                                ? "a " + loss
                                : fmt::format("{:.2f}% ({})", 100 * eval->accuracy, loss),
                            counted(eval->samples, "evaluation sample")));
  }
  console.say(finished ? "Model: " + run.model_file()
                       : "To go on, run the same command with --run-dir " + run.path());
}

/// False if there is nothing left to do. It lets go of the directory again, for the chief to claim.
bool prepare_run(worker::Recipe& recipe, const RunDirectory& run, Console& console) {
  const worker::RunStore store(recipe, run);
  if (store.already_finished()) {
    console.say("This run has already finished; raise train.epochs or train.steps to go on.");
    tell_result(console, read_summary(run.summary_file()).value(), run);
    return false;
  }
  store.begin();
  store.mark_closed();  // No worker of an earlier start can reach the new ports.
  if (const std::uint64_t steps = store.earlier().steps; steps > 0) {
    console.say(fmt::format("Resuming after {}.", counted(steps, "step")));
  }
  return true;
}

ExitCode train(const Flags& flags) {
  Options config = load_config(flags);
  const int max_restarts = flags.integer("max-restarts", 0, 1 << 20).value_or(3);
  Job planned = local_job(size_from_flags(flags), config, read_cluster(config));
  planned.accepts_changes = flags.has("resume");
  worker::Recipe recipe(planned, Registries::built_in());
  const Job& job = recipe.job();
  check_before_launch(recipe);

  Console console;
  const RunDirectory run = job.settings.run_dir ? RunDirectory(*job.settings.run_dir)
                                                : RunDirectory::make_fresh(flags.operand());
  if (!prepare_run(recipe, run, console)) return ExitCode::kFinished;
  console.say(fmt::format("Training {} with {} and {}: {}.",
                          counted(recipe.layout().size(), "weight"),
                          counted(job.roles.servers.size(), "server"),
                          counted(job.roles.trainers.size(), "worker"), recipe.describe()));
  console.say("Run directory: " + run.path());
  for (const Task& task : job.roles.trainers) {
    const worker::DeviceChoice choice = recipe.device_of(task);
    if (choice.gpus.empty()) {
      console.say(
          fmt::format("Workers run on the CPU, with {} each.", counted(choice.threads, "thread")));
      break;
    }
    console.say(fmt::format("{} runs on {} ({}).", short_name(task), worker::describe(choice),
                            kernels::gpu_module().survey().gpus.at(choice.gpus.front()).name));
  }
  if (job.settings.placement.log_device_placement) {
    for (const std::string& line : recipe.layout().describe()) console.say(line);
  }

  catch_stop_signals();
  prepare_for_traffic();
  std::vector<Descriptor> sockets;
  const std::vector<Launch> launches = plan_launches(job, run, sockets);
  const Verdict verdict =
      supervise(launches, short_name(job.roles.chief),
                {{address_of(sockets.front())}, job.secret()}, max_restarts, console);
  const auto summary = read_summary(run.summary_file());
  if (!verdict.failure.empty()) {
    console.complain(
        fmt::format("The job failed: {}. Its logs are in {}/logs.", verdict.failure, run.path()));
    mark_summary_failed(run.summary_file(), verdict.failure, verdict.done);
    return verdict.code;
  }
  if (summary) tell_result(console, *summary, run);
  return summary && summary->outcome == protocol::Outcome::kFinished ? ExitCode::kFinished
                                                                     : verdict.code;
}

}  // namespace

Command train_command() {
  std::vector<Flag> flags = with_size_flags(run_flags());
  flags.push_back(
      {"max-restarts", "N", "For each process that is killed or crashes; 3 by default"});
  return {
      {"easgd train", "CONFIG", "Starts servers and workers on this host, and watches them train.",
       "easgd train configs/fashion_mlp.yaml --ps 2 --workers 2", flags},
      train};
}

}  // namespace easgd::cli
