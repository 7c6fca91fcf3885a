#include <fmt/core.h>
#include <nlohmann/json.hpp>

#include <algorithm>

#include "cli/commands.h"
#include "cli/local_job.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/metrics/progress.h"
#include "worker/recipe.h"

namespace easgd::cli {
namespace {

using Json = nlohmann::ordered_json;

Job planned_job(const Flags& flags) {
  Options config = load_config(flags);
  const ClusterSpec cluster = find_cluster(flags, config);
  const bool local = cluster.empty() || flags.has("ps") || flags.has("workers");
  Job job = local ? local_job(flags, config, cluster) : make_job(config, cluster);
  job.task = find_task(flags, "worker").value_or(job.roles.chief);
  job.cluster.address(job.task);  // Throws if the cluster lacks it.
  return job;
}

/// Unknown when it depends on data that is not on this machine.
std::optional<std::uint64_t> budget_of(worker::Recipe& recipe) {
  try {
    return recipe.steps_left({});
  } catch (const InputError&) {
    return std::nullopt;
  }
}

std::size_t exchange_bytes(const Layout& layout) { return 2 * layout.size() * sizeof(float); }

void print_json(worker::Recipe& recipe, const Task& task) {
  const Job& job = recipe.job();
  const Layout& layout = recipe.layout();
  Json plan{
      {"task", {{"job", task.job}, {"index", task.index}, {"is_chief", task == job.roles.chief}}}};
  for (const std::string& name : job.cluster.jobs()) {
    for (const Task& member : job.cluster.tasks(name)) {
      plan["cluster"][name].push_back(job.cluster.address(member).to_string());
    }
  }
  plan["trainers"] = job.roles.trainers.size();
  plan["moving_rate"] = recipe.moving_rate();
  plan["communication_period"] = job.settings.elastic.communication_period;
  const auto steps = budget_of(recipe);
  plan["steps"] = steps ? Json(*steps) : Json();
  plan["exchange_bytes"] = exchange_bytes(layout);
  plan["replica_bytes"] = recipe.replica_bytes();
  for (std::size_t shard = 0; shard < layout.shard_count(); ++shard) {
    plan["shards"].push_back({{"device", Layout::shard_device(shard).to_string()},
                              {"bytes", layout.shard_size(shard) * sizeof(float)}});
  }
  for (std::size_t index = 0; index < layout.variables().size(); ++index) {
    const Variable& variable = layout.variables()[index];
    plan["variables"].push_back({{"name", variable.name},
                                 {"shape", variable.shape},
                                 {"local_device", variable.local_device.to_string()},
                                 {"center_devices", layout.center_devices(index)}});
  }
  fmt::print("{}\n", plan.dump(2, ' ', false, Json::error_handler_t::replace));
}

std::string bytes(std::size_t count) { return format_bytes(static_cast<double>(count)); }

std::string duties_of(const Task& task, const Job& job, const Layout& layout) {
  if (task.job == "ps") return "holds " + bytes(layout.shard_size(task.index) * sizeof(float));
  const bool trains = job.roles.rank_of(task).has_value();
  if (task == job.roles.chief) return trains ? "trains, and is the chief" : "is the chief";
  return trains ? "trains" : "is not used";
}

void print_text(worker::Recipe& recipe) {
  const Job& job = recipe.job();
  const Layout& layout = recipe.layout();
  fmt::print("Tasks\n");
  for (const std::string& name : job.cluster.jobs()) {
    for (const Task& task : job.cluster.tasks(name)) {
      fmt::print("  {:<22}{:<22} {}\n", task.device().to_string(),
                 job.cluster.address(task).to_string(), duties_of(task, job, layout));
    }
  }
  fmt::print("\nVariables ({} weights)\n", with_commas(static_cast<double>(layout.size())));
  for (const std::string& line : layout.describe()) fmt::print("  {}\n", line);

  const std::uint64_t period = job.settings.elastic.communication_period;
  fmt::print(
      "\nTraffic and memory\n  Every {} steps a worker trades {}, at a moving rate of {:.4g}\n",
      period, bytes(exchange_bytes(layout)), recipe.moving_rate());
  if (const auto steps = budget_of(recipe)) {
    fmt::print("  The job takes {} steps, so each worker makes about {} exchanges; {} in all\n",
               *steps, *steps / period / job.roles.trainers.size(),
               format_bytes(static_cast<double>(*steps) / static_cast<double>(period) *
                            static_cast<double>(exchange_bytes(layout))));
  }
  fmt::print("  A worker needs about {} beside its data; a server, its shard and under 128 MiB\n",
             bytes(recipe.replica_bytes()));
  fmt::print("\nResolved config\n");
  for (const std::string& line : split(trimmed(config::to_yaml(job.config.node())), '\n')) {
    fmt::print("  {}\n", line);
  }
}

ExitCode plan(const Flags& flags) {
  Job job = planned_job(flags);
  const Task task = job.task;
  if (!job.roles.rank_of(task)) job.task = job.roles.trainers.front();  // Whose replica is shown.
  job.settings.placement.allow_soft_placement = true;  // The job may be for other machines.
  const Registries registries = Registries::built_in();
  worker::Recipe recipe(job, registries);
  if (flags.has("json")) {
    print_json(recipe, task);
  } else {
    print_text(recipe);
  }
  return ExitCode::kFinished;
}

}  // namespace

Command plan_command() {
  std::vector<Flag> flags = with_cluster_flags(with_size_flags(config_flags()));
  flags.push_back({"json", "", "Prints JSON"});
  return {
      {"easgd plan", "CONFIG", "Shows roles, placement, traffic and memory, without the network.",
       "easgd plan configs/fashion_mlp.yaml --ps 10 --workers 100", flags},
      plan};
}

}  // namespace easgd::cli
