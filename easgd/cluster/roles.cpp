#include "easgd/cluster/roles.h"

#include <fmt/core.h>

#include <algorithm>

#include "easgd/error.h"

namespace easgd {

Roles::Roles(const ClusterSpec& cluster, bool chief_trains) : servers(cluster.tasks("ps")) {
  std::vector<Task> leaders;
  for (const std::string& job : cluster.jobs()) {
    if (job == "ps" || job == "evaluator") continue;
    auto& group = job == "chief" || job == "master" ? leaders : trainers;
    for (const Task& task : cluster.tasks(job)) group.push_back(task);
  }
  if (servers.empty()) {
    throw InputError("the cluster has no \"ps\" job to hold the center; list at least one server");
  }
  if (leaders.size() > 1) {
    throw InputError("the cluster has more than one chief or master task; keep one");
  }
  if (!leaders.empty() && (chief_trains || trainers.empty())) {
    trainers.insert(trainers.begin(), leaders.front());
  }
  if (trainers.empty()) throw InputError("the cluster has nobody to train; add a \"worker\" job");
  if (servers.size() > kMaxServers || trainers.size() > kMaxTrainers) {
    throw InputError(fmt::format("a cluster may have {} servers and {} workers at most",
                                 kMaxServers, kMaxTrainers));
  }
  chief = leaders.empty() ? trainers.front() : leaders.front();
}

std::optional<std::size_t> Roles::rank_of(const Task& task) const {
  const auto found = std::find(trainers.begin(), trainers.end(), task);
  if (found == trainers.end()) return std::nullopt;
  return found - trainers.begin();
}

std::string short_name(const Task& task) { return fmt::format("{}-{}", task.job, task.index); }

}  // namespace easgd
