#pragma once

#include <optional>
#include <string>
#include <vector>

#include "easgd/cluster/roles.h"
#include "easgd/config/flags.h"
#include "easgd/config/settings.h"

namespace easgd {

/// A job as one process sees it, from its command line, environment and config.
struct Job {
  Options config;
  Settings settings;
  ClusterSpec cluster;
  Roles roles;
  Task task;

  std::vector<Address> server_addresses() const;
};

/// `--set`, for a command that only reads a config.
std::vector<Flag> config_flags();
/// Those, `--run-dir` and `--resume`, for a command that trains.
std::vector<Flag> run_flags();
/// `others`, and the flags that describe the cluster and say which of its tasks this is.
std::vector<Flag> with_cluster_flags(std::vector<Flag> others);
/// All that `join_job` reads.
std::vector<Flag> task_flags();

/// The config that the operand names, with `--set` and `--run-dir` applied.
Options load_config(const Flags& flags);

/// The cluster from the first of: flags, `TF_CONFIG`, the config. Empty if none has one.
ClusterSpec find_cluster(const Flags& flags, Options& config);

/// The task from flags and then `TF_CONFIG`. `job` stands in where neither names one.
std::optional<Task> find_task(const Flags& flags, const std::string& job);

/// The job on a cluster that is not empty, as its chief sees it. Throws InputError.
Job make_job(Options config, const ClusterSpec& cluster);

/// For a process that is one task of a cluster. It also names the log after the task, and copies
/// it into the run directory if there is one. Throws InputError.
Job join_job(const Flags& flags, const std::string& default_job);

}  // namespace easgd
