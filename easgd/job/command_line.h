#pragma once

// The flags that describe a job, and the job that they describe.

#include "easgd/config/flags.h"
#include "easgd/job/job.h"

namespace easgd {

/// `--set`, for a command that only reads a config.
std::vector<Flag> config_flags();
/// Those, `--run-dir` and `--resume`, for a command that trains.
std::vector<Flag> run_flags();
/// `others`, and the flags that describe the cluster and say which of its tasks this is.
std::vector<Flag> with_cluster_flags(std::vector<Flag> others);
/// All that `join_job` reads.
std::vector<Flag> task_flags();

/// The config that the operand names, with `--set` and the flags that stand for keys applied.
Options load_config(const Flags& flags);

/// The task that flags name; `job` stands in if they give only an index.
std::optional<Task> task_from_flags(const Flags& flags, const std::string& job);
ClusterSpec cluster_from_flags(const Flags& flags);
ClusterDescription find_cluster(const Flags& flags, Options& config,
                                const std::string& default_job);

/// Completes that from a scheduler's environment, and says whether it did. An empty `default_job`
/// is any.
bool place_by_scheduler(const Flags& flags, const std::string& default_job, int default_servers,
                        ClusterDescription& described);

/// For a process that is one task of a cluster. It also names the log after the task, and copies
/// it into the run directory if there is one. Throws InputError.
Job join_job(const Flags& flags, const std::string& default_job);

}  // namespace easgd
