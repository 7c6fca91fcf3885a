#include <fmt/format.h>

#include <cmath>

#include "cli/commands.h"
#include "cli/local_cluster.h"
#include "cli/script.h"
#include "cli/supervisor.h"
#include "easgd/base/folders.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/document.h"
#include "easgd/job/command_line.h"
#include "easgd/metrics/summary.h"
#include "worker/chief/directory_store.h"
#include "worker/native/configured_training.h"

namespace easgd::cli {
namespace {

int max_restarts(const Flags& flags) {
  return flags.integer("max-restarts", 0, 1 << 20).value_or(3);
}

RunDirectory run_directory(const Job& job, const std::string& fresh_name) {
  return job.settings.run_dir ? RunDirectory(*job.settings.run_dir)
                              : RunDirectory::make_fresh(fresh_name);
}

/// The job as this host has it. One with only a chief is planned as if that trained.
JobSize local_size(const Flags& flags) {
  if (!flags.has("listen")) return size_from_flags(flags);
  const auto workers = flags.integer("workers", 0, kMaxTrainers);
  return {flags.integer("ps", 1, kMaxServers), workers == 0 ? 1 : workers};
}

Options config_of(const Flags& flags) {
  Options config = load_config(flags);
  if (!flags.has("listen")) return config;
  config::assign(config, "network.listen=null");
  config::assign(
      config, fmt::format("train.chief_trains={}", flags.integer("workers", 0, kMaxTrainers) != 0));
  return config;
}

void tell_result(Console& console, const Summary& summary, const RunDirectory& run) {
  const protocol::Work& work = summary.work;
  const bool finished = summary.outcome == protocol::Outcome::kFinished;
  console.say(fmt::format("{} {} and {} in {:.1f} s.", finished ? "Finished" : "Stopped after",
                          counted(work.steps, "step"), counted(work.exchanges, "exchange"),
                          work.seconds));
  if (const auto& eval = summary.eval) {
    const std::string loss = fmt::format(
        "loss {}{}{}", format_loss(eval->loss, 4),
        eval->auc ? fmt::format(", AUC {:.4f}", *eval->auc) : "",
        eval->calibration ? fmt::format(", calibration {:.3f}", *eval->calibration) : "");
    console.say(fmt::format(
        "The center scores {}{}.",
        std::isnan(eval->accuracy) ? "a " + loss
                                   : fmt::format("{:.2f}% ({})", 100 * eval->accuracy, loss),
        eval->samples > 0 ? " on " + counted(eval->samples, "evaluation sample") : ""));
  }
  if (!summary.alarm.empty()) console.complain("ALARM: " + printable(summary.alarm) + ".");
  console.say(finished ? "Model: " + run.model_file()
                       : "To go on, run the same command with --run-dir " + run.path());
}

/// False if there is nothing left to do. It lets go of the directory again, for the chief to claim.
bool prepare_run(worker::ConfiguredTraining& training, const RunDirectory& run, Console& console) {
  const auto claim = run.claim({.is_brief = true}, training.job().settings.network.lease);
  worker::DirectoryStore store(training, claim.get());
  if (store.start().already_finished) {
    console.say("This run has already finished; raise train.epochs or train.steps to go on.");
    tell_result(console, read_summary(run.summary_file()).value(), run);
    return false;
  }
  const Manifest done = store.start().checkpoint.value_or(Manifest());
  store.begin(done.work.steps, training.plan(done).budget_steps);
  store.mark_open(false);  // No worker of an earlier start can reach the new ports.
  if (const std::uint64_t steps = done.work.steps; steps > 0) {
    console.say(fmt::format("Resuming after {}.", counted(steps, "step")));
  }
  return true;
}

ExitCode launch(LocalCluster& cluster, const Flags& flags, const Job& job, const RunDirectory& run,
                Console& console) {
  catch_stop_signals();
  const std::vector<Launch> launches = cluster.launches(run);
  if (const auto line = cluster.line_to_paste())
    console.say("To add a worker, on any machine and at any time:\n  " + *line);
  const FolderGuest guest(run.path());
  guest.is_welcome();
  const Verdict verdict =
      supervise(launches, {{cluster.first_server()}, job.secret()}, max_restarts(flags), console);
  if (!verdict.failure.empty()) {
    console.complain(
        fmt::format("The job failed: {}. Its logs are in {}/logs.", verdict.failure, run.path()));
    try {
      const store::Impatient impatient;
      if (guest.is_welcome())
        mark_summary_failed(run.summary_file(), verdict.failure, verdict.done);
    } catch (const Error& failure) {  // The job's own failure decides the exit code.
      console.complain(failure.what());
    }
    return verdict.code;
  }
  const auto summary = guest.is_welcome() ? read_summary(run.summary_file()) : std::nullopt;
  if (!summary && verdict.code == ExitCode::kFinished)
    throw Error(
        "the program ended without training: it has to make an easgd optimizer, and finish it");
  if (summary) tell_result(console, *summary, run);
  return summary && summary->outcome == protocol::Outcome::kFinished ? ExitCode::kFinished
                                                                     : verdict.code;
}

ExitCode train_script(const Flags& flags) {
  check_program(flags.command().front());
  auto [job, given] = script_job(local_size(flags), config_of(flags));
  job.accepts_changes = flags.has("resume");
  LocalCluster cluster(flags, job);
  const RunDirectory run = run_directory(job, script_name(flags.command()));
  {
    const auto claim = run.claim({.is_brief = true}, job.settings.network.lease);
    remove_tree(run.servers_file());  // No worker of an earlier start can reach the new ports.
    config::assign(given, "run_dir=" + config::json_text(run.path()));
    if (hides_score_lines(job)) config::assign(given, "metrics.print=false");
    write_file(run.launch_file(), {config::to_yaml(given.node())});
  }
  Console console;
  console.say(fmt::format("Training with {} and {}.", counted(job.roles.servers.size(), "server"),
                          counted(cluster.workers(), "worker")));
  console.say("Run directory: " + run.path());
  return launch(cluster, flags, job, run, console);
}

ExitCode train(const Flags& flags) {
  max_restarts(flags);
  if (!flags.command().empty()) return train_script(flags);
  Options config = config_of(flags);
  Job planned = local_job(local_size(flags), config, read_cluster(config));
  planned.accepts_changes = flags.has("resume");
  worker::ConfiguredTraining training(planned, Registries::built_in());
  const Job& job = training.job();
  check_before_launch(training);
  LocalCluster cluster(flags, job);

  Console console;
  const RunDirectory run = run_directory(job, flags.operand());
  if (!prepare_run(training, run, console)) return ExitCode::kFinished;
  const std::size_t tables = training.server_tables().size();
  console.say(fmt::format("Training {}{} with {} and {}: {}.",
                          counted(training.layout().size(), "weight"),
                          tables > 0 ? " and " + counted(tables, "server table") : "",
                          counted(job.roles.servers.size(), "server"),
                          counted(cluster.workers(), "worker"), training.describe()));
  console.say("Run directory: " + run.path());
  for (const Task& task : job.roles.trainers) {
    const worker::DeviceChoice choice = training.device_of(task);
    if (choice.gpus.empty()) {
      console.say(
          fmt::format("Workers run on the CPU, with {} each.", counted(choice.threads, "thread")));
      break;
    }
    cluster.give_gpu(choice.gpus.front());
    console.say(fmt::format("{} runs on {} ({}).", short_name(task), worker::describe(choice),
                            kernels::gpu_module().survey().gpus.at(choice.gpus.front()).name));
  }
  if (job.settings.placement.log_device_placement) {
    for (const std::string& line : training.layout().describe()) console.say(line);
  }
  return launch(cluster, flags, job, run, console);
}

}  // namespace

Command train_command() {
  std::vector<Flag> flags = with_size_flags(run_flags());
  flags.push_back(
      {"listen", "HOST:PORT",
       "Also takes workers from `easgd join`; each further server takes the next port"});
  flags.push_back(
      {"max-restarts", "N", "For each process that is killed or crashes; 3 by default"});
  return {
      {"easgd train", "CONFIG", "Starts servers and workers on this host, and watches them train.",
       "easgd train configs/fashion_mlp.yaml --ps 2 --workers 2\n         easgd train --ps 2 "
       "--workers 4 -- python train.py",
       flags, true},
      train};
}

}  // namespace easgd::cli
