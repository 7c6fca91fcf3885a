#include <fmt/format.h>

#include <fstream>

#include "cli/commands.h"
#include "cli/invitation.h"
#include "cli/script.h"
#include "cli/supervisor.h"
#include "easgd/base/process.h"
#include "easgd/config/document.h"
#include "easgd/job/command_line.h"

namespace easgd::cli {
namespace {

constexpr int kDefaultServers = 1;

Launch task_of_ours(const Flags& flags, const Task& task) {
  Launch launch{short_name(task), passed_on(flags, task_flags())};
  std::vector<std::string>& command = launch.command;
  command.insert(command.begin(), {program_path(task.job == "ps" ? "easgd-ps" : "easgd-worker"),
                                   fmt::format("--ps={}", kDefaultServers)});
  command.insert(command.end(),
                 {"--job-name=" + task.job, fmt::format("--task-index={}", task.index), "--"});
  command.insert(command.end(), flags.operands().begin(), flags.operands().end());
  return launch;
}

Launch task_of_theirs(const Flags& flags, const Job& job, bool is_partial, Options given) {
  check_program(flags.command().front());
  Launch launch{short_name(job.task), flags.command()};
  if (!is_partial) config::assign(given, "cluster=null");
  launch.environment = script_environment(job, config::to_json(given.node()));
  if (is_partial) return launch;
  const bool is_alone = job.own_address && job.own_address->port == 0;
  launch.environment.push_back("TF_CONFIG=" +
                               (is_alone ? "{}" : tf_config_of(job.cluster, job.task)));
  return launch;
}

/// Tells this task, and the program that it becomes, that any number of workers may come.
ClusterDescription opened(const Flags& flags, Options& config,
                          const ClusterDescription& described) {
  const ClusterSpec& cluster = described.cluster;
  std::vector<Address> servers;
  for (const Task& server : cluster.tasks("ps")) servers.push_back(cluster.address(server));
  if (servers.empty() || !described.task || !cluster_from_flags(flags).empty()) {
    throw InputError(
        "--scalable needs the servers and any chief in the config's cluster, and this task's "
        "--job-name and index");
  }
  const bool has_chief = !cluster.tasks("chief").empty();
  ::setenv("TF_CONFIG", open_tf_config(servers, *described.task, has_chief).c_str(), 1);
  return find_cluster(config, {}, described.task);
}

ExitCode run_task(const Flags& flags) {
  const int restarts = flags.integer("max-restarts", 0, 1 << 20).value_or(0);
  Options config = load_config(flags);
  std::optional<GivenSettings> given;
  if (!flags.command().empty()) given.emplace(config);
  ClusterDescription described = find_cluster(flags, config, "worker");
  const bool has_cluster = !described.cluster.empty() || described.partial;
  if ((!place_by_scheduler(flags, "", kDefaultServers, described) || has_cluster) &&
      flags.integer("ps", 0, kMaxServers) > 0) {
    throw InputError(
        "--ps is for a cluster that Slurm or MPI makes of several tasks; to start servers on this "
        "host, use `easgd train`");
  }
  if (flags.has("scalable")) described = opened(flags, config, described);
  Job job = make_own_job(config, described, "worker");
  job.accepts_changes = flags.has("resume");
  const Launch launch = given && job.task.job != "ps"
                            ? task_of_theirs(flags, job, described.partial, given->resolved())
                            : task_of_ours(flags, job.task);
  std::vector<Launch> launches{launch};
  for (const Task& server : described.servers_beside)
    launches.push_back(task_of_ours(flags, server));
  const bool is_group = job.task.job != "ps" && launches_a_group(flags.command());
  if (restarts == 0 && launches.size() == 1 && !is_group && !flags.has("note-failure"))
    become(launch);
  return keep_running(launches, restarts, [&] { return is_group; });
}

ExitCode run_and_note(const Flags& flags) {
  const auto note = [&](ExitCode code) {
    if (const auto path = flags.text("note-failure"); path && code != ExitCode::kFinished)
      std::ofstream(fmt::format("{}/{}", *path, static_cast<int>(code))).close();
    return code;
  };
  try {
    return note(run_task(flags));
  } catch (const Error& failure) {
    note(failure.code());
    throw;
  }
}

}  // namespace

Command task_command() {
  std::vector<Flag> flags = task_flags();
  flags.push_back({"max-restarts", "N", "If the task is killed or crashes; 0 by default"});
  flags.push_back({"scalable", "", "Any number of workers may come; the cluster lists the rest"});
  flags.push_back(
      {"note-failure", "DIR", "Leaves a file there whose name is its exit code, unless that is 0"});
  return {{"easgd task", "CONFIG", "Becomes whichever task the flags or a scheduler assign.",
           "srun --ntasks 12 easgd task job.yaml --ps 2", flags, true},
          run_and_note};
}

}  // namespace easgd::cli
