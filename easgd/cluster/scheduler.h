#pragma once

// What Slurm, an MPI launcher or an Indexed Job tells a process. Each function throws InputError.

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "easgd/cluster/sources.h"

namespace easgd {

/// Slurm's `gpu[08-10,12],login`, in its own order.
std::vector<std::string> expand_hosts(std::string_view list);
/// Slurm's `3(x2),1`.
std::vector<int> expand_task_counts(std::string_view list);

/// What the program itself knows.
struct Placing {
  std::string job;            ///< The one that it expects to be in; empty for any.
  bool job_is_named = false;  ///< By the user, so that no other will do.
  int servers = 0;            ///< In a cluster that is made of the scheduler's hosts.
  int first_port = 8888;      ///< On each of those.
  /// Every task that was started is a worker, and the first of them each start a server too.
  bool has_servers_beside = false;
};

/// Fills in the cluster, the task or both, if they are missing and a scheduler has started this
/// process among others. Says whether one has.
bool ask_scheduler(const Placing& placing, ClusterDescription& described);

}  // namespace easgd
