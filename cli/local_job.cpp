#include "cli/local_job.h"
#include "easgd/metrics/progress.h"

#include <fmt/format.h>

namespace easgd::cli {

std::vector<Flag> with_size_flags(std::vector<Flag> others) {
  others.insert(others.begin(), {{"ps", "N", "Servers; by default the cluster's, or 1"},
                                 {"workers", "N", "Workers; by default the cluster's, or 2"}});
  return others;
}

JobSize size_from_flags(const Flags& flags) {
  return {flags.integer("ps", 1, kMaxServers), flags.integer("workers", 1, kMaxTrainers)};
}

Job local_job(JobSize size, Options config, const ClusterSpec& described) {
  const Settings settings = read_settings(config, described);
  auto& [servers, workers] = size;
  if (!described.empty() && !(servers && workers)) {
    const Roles roles({described}, settings.train.chief_trains);
    servers = servers.value_or(std::max<std::size_t>(described.tasks("ps").size(), 1));
    workers = workers.value_or(roles.trainers.size());
  }
  ClusterSpec cluster;
  std::uint16_t port = 2222;
  for (const auto& [job, count] :
       {std::pair{"ps", servers.value_or(1)}, {"worker", workers.value_or(2)}}) {
    std::vector<Address> addresses(count);
    for (Address& address : addresses) address = {"127.0.0.1", port++};
    cluster.add_job(job, addresses);
  }
  const Roles roles({cluster}, false);
  return {config, settings, cluster, roles, roles.chief};
}

std::optional<std::uint64_t> budget_of(worker::Training& training) {
  try {
    return training.plan({}).budget_steps;
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::vector<std::string> warnings_of(worker::Training& training) {
  constexpr std::uint64_t kFewExchanges = 20;
  std::vector<std::string> lines = training.warnings();
  const ElasticSettings& elastic = training.job().settings.elastic;
  const std::size_t trainers = training.job().roles.trainer_count();
  const auto steps = budget_of(training);
  if (!steps || trainers == 0 || elastic.algorithm().exchanges_once || elastic.has_auto_period)
    return lines;
  const std::uint64_t exchanges = *steps / trainers / elastic.communication_period;
  if (exchanges >= kFewExchanges) return lines;
  lines.push_back(fmt::format(
      "the budget leaves each worker only {} and {}, too few for the center to catch up; it counts "
      "all workers together, so raise train.epochs or train.steps, or lower "
      "elastic.communication_period",
      counted(*steps / trainers, "step"), counted(exchanges, "exchange")));
  return lines;
}

void check_before_launch(worker::ConfiguredTraining& training) {
  const Job& job = training.job();
  for (const Task& task : job.roles.trainers) training.device_of(task);
  training.check_memory(job.roles.trainers.size());
  job.secret();
  training.survey();
  training.data().check();
}

}  // namespace easgd::cli
