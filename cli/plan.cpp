#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <cmath>

#include "cli/commands.h"
#include "cli/invitation.h"
#include "cli/memory_plan.h"
#include "cli/script.h"
#include "cli/supervisor.h"
#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/job/command_line.h"
#include "easgd/metrics/progress.h"
#include "task/embedded_training.h"
#include "worker/native/configured_training.h"

namespace easgd::cli {
namespace {

using Json = nlohmann::ordered_json;

Job planned_job(const Flags& flags, Options config) {
  ClusterDescription described = find_cluster(flags, config, "worker");
  const bool keeps_size = !flags.has("workers") && (!flags.has("ps") || described.cluster.empty());
  if (keeps_size && place_by_scheduler(flags, "", 1, described)) return make_job(config, described);
  const bool described_at_all =
      !described.cluster.empty() || described.partial || environment("TF_CONFIG");
  if (described_at_all && !flags.has("ps") && !flags.has("workers"))
    return make_job(config, described);
  Job job = local_job(size_from_flags(flags), config, described.cluster);
  job.task = described.task.value_or(job.roles.chief);
  job.address();  // Throws if the cluster lacks it.
  return job;
}

/// At most, where tables are exchanged by rows: it counts no row as touched twice.
std::size_t exchange_bytes(worker::Training& training) {
  const Settings& settings = training.job().settings;
  std::size_t bytes = 0;
  for (const sync::Group dense : {sync::kWeights, sync::kStatistics}) {
    const sync::ParameterGroup& group = training.groups()[dense];
    for (const std::size_t index : group.variables) {
      const std::size_t size = training.layout().variables()[index].size;
      bytes += (group.wire().up->words(size) + group.wire().down->words(size)) * sizeof(float);
    }
  }
  if (training.groups()[sync::kTables].variables.empty()) return bytes;
  const auto model = dynamic_cast<worker::ConfiguredTraining&>(training).make_model();
  for (const Lookup& lookup : dynamic_cast<DeviceModel&>(*model).lookups()) {
    if (lookup.is_on_servers) continue;
    const Variable& table = training.layout().variables()[lookup.index];
    const double uses = static_cast<double>(settings.elastic.communication_period) *
                        settings.train.samples_a_step() * static_cast<double>(lookup.ids_a_sample);
    const auto period = static_cast<double>(settings.elastic.communication_period);
    const double pushes = period / (settings.elastic.table_period
                                        ? static_cast<double>(*settings.elastic.table_period)
                                        : period);
    const auto rows =
        static_cast<std::size_t>(std::min(uses, pushes * static_cast<double>(table.shape[0])));
    bytes += rows * (2 * lookup.width + 1) * sizeof(float);
  }
  return bytes;
}

/// Unknown for a program's own model.
std::optional<std::size_t> replica_bytes(const worker::Training& training) {
  const auto* ours = dynamic_cast<const worker::ConfiguredTraining*>(&training);
  return ours != nullptr ? std::optional(ours->replica_bytes()) : std::nullopt;
}

std::optional<WorkerMemory> memory_of_ours(worker::Training& training) {
  auto* ours = dynamic_cast<worker::ConfiguredTraining*>(&training);
  return ours != nullptr ? std::optional(worker_memory(*ours)) : std::nullopt;
}

void add_tables(const worker::Training& training, Json& plan) {
  for (const tables::ServerTable& table : training.server_tables()) {
    const auto [rows, candidates] = training.expected_records(table);
    plan["server_tables"].push_back({{"name", table.name},
                                     {"dim", table.width},
                                     {"rows", std::llround(rows)},
                                     {"candidates", std::llround(candidates)}});
  }
  for (const IdCount& count : training.id_counts()) {
    if (!count.collisions) continue;
    plan["hashed_tables"].push_back({{"name", count.table},
                                     {"samples", count.samples},
                                     {"ids", std::llround(count.ids)},
                                     {"collisions", *count.collisions}});
  }
}

void print_json(worker::Training& training, const Task& task) {
  const Job& job = training.job();
  const Layout& layout = training.layout();
  Json plan{
      {"task", {{"job", task.job}, {"index", task.index}, {"is_chief", task == job.roles.chief}}}};
  plan["cluster"] = Json::object();
  for (const std::string& name : job.cluster.jobs()) {
    for (const Task& member : job.cluster.tasks(name)) {
      plan["cluster"][name].push_back(job.cluster.address(member).to_string());
    }
  }
  if (job.cluster.tasks(task.job).empty() && job.own_address)
    plan["cluster"][task.job][std::to_string(task.index)] = job.own_address->to_string();
  plan["trainers"] = job.roles.is_open ? Json() : Json(job.roles.trainers.size());
  plan["algorithm"] = job.settings.elastic.algorithm_name;
  plan["rho"] = training.pipeline().rho();
  plan["warnings"] = warnings_of(training);
  plan["moving_rate"] = training.moving_rate();
  const ElasticSettings& elastic = job.settings.elastic;
  plan["communication_period"] =
      elastic.has_auto_period ? Json("auto") : Json(elastic.communication_period);
  const auto steps = budget_of(training);
  plan["steps"] = steps ? Json(*steps) : Json();
  plan["exchange_bytes"] = exchange_bytes(training);
  const auto replica = replica_bytes(training);
  plan["replica_bytes"] = replica ? Json(*replica) : Json();
  const auto memory = memory_of_ours(training);
  plan["memory"] = {{"worker", memory ? Json(memory->worker) : Json()},
                    {"chief", memory ? Json(memory->chief) : Json()},
                    {"server", server_memory(training)}};
  add_tables(training, plan);
  for (std::size_t shard = 0; shard < layout.shard_count(); ++shard) {
    plan["shards"].push_back({{"device", layout.shard_device(shard).to_string()},
                              {"bytes", layout.shard_size(shard) * sizeof(float)},
                              {"bytes_with_state", training.server_bytes(shard)}});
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

std::string duties_of(const Task& task, const worker::Training& training) {
  const Job& job = training.job();
  std::vector<std::string> duties;
  if (job.roles.rank_of(task)) duties.emplace_back("trains");
  if (task == job.roles.chief) duties.emplace_back("is the chief");
  if (task.job == "evaluator") duties.emplace_back("evaluates");
  const auto& servers = job.roles.servers;
  if (const auto shard = std::find(servers.begin(), servers.end(), task); shard != servers.end()) {
    duties.push_back("holds " + bytes(training.server_bytes(shard - servers.begin())));
  }
  return join(duties, ", and ");
}

void print_tables(const worker::Training& training) {
  const auto samples_of = [](const IdCount& count) {
    return fmt::format("{} {} samples", count.is_of_all_samples ? "all" : "the first",
                       with_commas(static_cast<double>(count.samples)));
  };
  const std::vector<IdCount>& counts = training.id_counts();
  for (const tables::ServerTable& table : training.server_tables()) {
    const auto count = std::ranges::find(counts, table.name, &IdCount::table);
    const std::string rows = with_commas(std::round(training.expected_records(table).first));
    std::string size = "rows that this plan leaves out; give it expected_ids";
    if (table.expected_ids > 0) {
      size = rows + " expected rows";
    } else if (count != counts.end()) {
      size = fmt::format("{} rows for {}{}", rows, samples_of(*count),
                         count->is_of_all_samples ? "" : "; give expected_ids to plan for all");
    }
    fmt::print("  {} is a server table of width {}, with {}\n", table.name, table.width, size);
  }
  for (const IdCount& count : counts) {
    if (!count.collisions) continue;
    fmt::print("  {} is hashed; of the {} ids in {}, {:.1f}% share a row\n", count.table,
               with_commas(std::round(count.ids)), samples_of(count), 100 * *count.collisions);
  }
}

void print_text(worker::Training& training) {
  const Job& job = training.job();
  const Layout& layout = training.layout();
  fmt::print("Tasks\n");
  for (const std::string& name : job.cluster.jobs()) {
    for (const Task& task : job.cluster.tasks(name)) {
      fmt::print("  {:<21} {:<22} {}\n", task.device().to_string(),
                 job.cluster.address(task).to_string(), duties_of(task, training));
    }
  }
  if (job.roles.is_open) fmt::print("  and any number of workers\n");
  fmt::print("\nVariables ({} weights)\n", with_commas(static_cast<double>(layout.size())));
  for (const std::string& line : layout.describe()) fmt::print("  {}\n", line);
  print_tables(training);

  const std::uint64_t period = job.settings.elastic.communication_period;
  fmt::print("\nTraffic and memory\n  {}\n  An exchange moves {}{}\n", training.describe(),
             training.pipeline().sparse_tables().empty() ? "" : "at most ",
             bytes(exchange_bytes(training)));
  if (const auto steps = budget_of(training); steps && !job.roles.is_open &&
                                              !job.settings.elastic.algorithm().exchanges_once &&
                                              !job.settings.elastic.has_auto_period) {
    fmt::print("  The job takes {} steps, so each worker makes about {}; {} in all\n", *steps,
               counted(*steps / period / job.roles.trainers.size(), "exchange"),
               format_bytes(static_cast<double>(*steps) / static_cast<double>(period) *
                            static_cast<double>(exchange_bytes(training))));
  }
  if (const auto memory = memory_of_ours(training)) {
    fmt::print("  A worker needs about {}{}, and the chief {}; a task that is both needs both\n",
               bytes(memory->worker), memory->counts_data ? "" : " beside its data",
               bytes(memory->chief));
  }
  fmt::print("  A server needs about {}\n", bytes(server_memory(training)));
  std::size_t frozen = 0;
  for (const Variable& variable : layout.variables())
    frozen += is_frozen(variable) ? variable.size : 0;
  if (frozen > 0) {
    fmt::print("  {} of frozen weights go only to a worker whose own differ\n",
               bytes(frozen * sizeof(float)));
  }
  fmt::print("\nResolved config\n");
  for (const std::string& line : split(trimmed(config::to_yaml(job.config.node())), '\n')) {
    fmt::print("  {}\n", line);
  }
  std::fflush(stdout);
  for (const std::string& line : warnings_of(training)) log::warning(line);
}

/// Runs the program until it has made its worker, which then describes itself and exits.
Json ask_program(const Flags& flags, const Job& job, Options given) {
  check_program(flags.command().front());
  const MemoryFile answer;
  config::assign(given, "cluster=null");
  Launch launch{script_name(flags.command()), flags.command()};
  launch.environment = script_environment(job, config::to_json(given.node()));
  launch.environment.push_back("EASGD_PLAN=" + answer.path());
  launch.environment.push_back(
      "TF_CONFIG=" + (job.roles.is_open ? open_tf_config(job.servers().addresses, {"chief", 0})
                                        : tf_config_of(job.cluster, job.task)));
  launch.prints_to_errors = true;
  if (const ExitCode code = keep_running({launch}, 0); code != ExitCode::kFinished)
    throw Error(fmt::format("the program exited with code {}", static_cast<int>(code)), code);
  Json described = Json::parse(read_file(answer.path()), nullptr, false);
  if (described.is_discarded()) throw Error("the program ended without making an easgd optimizer");
  return described;
}

void print(const Flags& flags, worker::Training& training, const Task& task) {
  flags.has("json") ? print_json(training, task) : print_text(training);
}

ExitCode plan(const Flags& flags) {
  const Options config = load_config(flags);
  std::optional<GivenSettings> given;
  if (!flags.command().empty()) given.emplace(config);
  Job job = planned_job(flags, config);
  const Task task = job.task;
  if (task.job == "ps" && job.roles.servers.empty()) {
    log::warning(
        "this server is told only of itself, so the plan takes it to be the only one; pass --ps "
        "and --workers for the whole job");
    job.roles.servers = {task};
  }
  if (!job.roles.rank_of(task)) {  // Whose replica is shown.
    job.task = job.roles.is_open ? Task{"worker", 0} : job.roles.trainers.front();
  }
  if (!given) {
    job.settings.placement.allow_soft_placement = true;  // The job may be for other machines.
    worker::ConfiguredTraining training(job, Registries::built_in());
    training.count_ids(true);
    print(flags, training, task);
    return ExitCode::kFinished;
  }
  const Json described = ask_program(flags, job, given->resolved());
  job.config = Options::parse(described.at("config").get<std::string>(), "the program's config");
  read_cluster(job.config);
  job.settings = read_settings(job.config, job.cluster);
  VariableRegistry variables;
  for (const Json& each : described.at("variables"))
    variables.get_variable(each.at(0), each.at(1).get<Shape>(), {.policy = each.at(2)});
  const std::atomic<double> unknown_rate = NAN;
  std::vector<tables::ServerTable> server_tables;
  for (const Json& each : described.value("tables", Json::array()))
    server_tables.push_back(task::read_server_table(each.at(0), each.at(1)));
  task::EmbeddedTraining training(job, std::make_unique<task::ForeignOptimizer>(job, unknown_rate),
                                  variables, described.at("samples"), server_tables);
  print(flags, training, task);
  return ExitCode::kFinished;
}

}  // namespace

Command plan_command() {
  std::vector<Flag> flags = with_cluster_flags(with_size_flags(config_flags()));
  flags.push_back({"json", "", "Prints JSON"});
  return {
      {"easgd plan", "CONFIG", "Shows roles, placement, traffic and memory, without the network.",
       "easgd plan configs/fashion_mlp.yaml --ps 10 --workers 100\n         easgd plan --workers 8 "
       "-- python train.py",
       flags, true},
      plan};
}

}  // namespace easgd::cli
