#pragma once

#include <optional>
#include <string>
#include <vector>

#include "easgd/cluster/roles.h"
#include "easgd/config/flags.h"
#include "easgd/config/settings.h"
#include "easgd/transport/connections.h"

namespace easgd {

/// A job as one process sees it, from its command line, environment and config.
struct Job {
  Options config;
  Settings settings;
  ClusterSpec cluster;
  Roles roles;
  Task task;
  std::optional<Address> own_address;  ///< In place of the cluster's.
  bool accepts_changes = false;        ///< Of training settings, on resuming.

  /// Throws InputError for a task that the cluster gives none.
  const Address& address() const { return own_address ? *own_address : cluster.address(task); }
  Address listening_address() const;
  /// Where Prometheus finds this task. Those that share a host count up from the config's port.
  std::optional<Address> metrics_address() const;
  /// Throws InputError.
  Secret secret() const { return Secret::find(settings.network.secret_file); }
  Servers servers() const;
  /// Whether the run directory shows that this very budget has been met. It then logs so.
  bool is_over() const;
};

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

/// The cluster and the task, each from the first of: the arguments, `TF_CONFIG`, the config. The
/// config also supplies the servers and the chief that a partial `TF_CONFIG` lacks. The cluster is
/// empty if none has one. Throws InputError.
ClusterDescription find_cluster(Options& config, const ClusterSpec& given,
                                const std::optional<Task>& task);
ClusterDescription find_cluster(const Flags& flags, Options& config,
                                const std::string& default_job);

/// Completes that from a scheduler's environment, and says whether it did. An empty `default_job`
/// is any.
bool place_by_scheduler(const Flags& flags, const std::string& default_job, int default_servers,
                        ClusterDescription& described);

/// The job as the described task sees it, or else its chief. With no cluster it is a lone worker's.
/// Throws InputError.
Job make_job(Options config, ClusterDescription described);

/// Refuses what has no meaning to a program that has its own model and data.
void check_is_for_a_guest(Options config);

/// Like `make_job`, for a process that is about to be that task. Only the sole task of
/// `default_job` need not be named.
Job make_own_job(const Options& config, ClusterDescription described,
                 const std::string& default_job);

/// For a process that is one task of a cluster. It also names the log after the task, and copies
/// it into the run directory if there is one. Throws InputError.
Job join_job(const Flags& flags, const std::string& default_job);

}  // namespace easgd
