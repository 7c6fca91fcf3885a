#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>

#include "cli/commands.h"
#include "cli/status_client.h"
#include "easgd/base/folders.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/job/command_line.h"
#include "easgd/metrics/progress.h"
#include "easgd/metrics/summary.h"
#include "easgd/storage/checkpoints.h"
#include "easgd/storage/run_directory.h"
#include "easgd/storage/servers_file.h"

namespace easgd::cli {
namespace {

using namespace std::chrono_literals;
using Json = nlohmann::ordered_json;
using protocol::Activity;
using protocol::Status;
using Statuses = std::vector<std::optional<Status>>;

struct Target {
  Servers servers;
  std::optional<RunDirectory> run;
};

Target find_target(const Flags& flags) {
  const bool is_run = is_folder(flags.operand());
  Target target;
  if (is_run) target.run.emplace(flags.operand());
  if (is_run && !file_exists(target.run->config_file())) {
    throw InputError(flags.operand() + " is not a run directory: it has no config.yaml");
  }
  Options config =
      config::load(is_run ? target.run->config_file() : flags.operand(), flags.texts("set"));
  const ClusterDescription described =
      is_run ? ClusterDescription() : find_cluster(flags, config, "worker");
  const Settings settings = read_settings(config, described.cluster);
  if (!is_run && settings.run_dir) target.run.emplace(*settings.run_dir);

  if (target.run && file_exists(target.run->servers_file())) {
    target.servers.addresses = read_servers(target.run->servers_file());
  } else if (!described.cluster.empty()) {
    for (const Task& server : Roles(described, settings.train.chief_trains).servers) {
      target.servers.addresses.push_back(described.cluster.address(server));
    }
  } else if (!target.run) {
    throw InputError(flags.operand() +
                     " has no cluster; for a job of `easgd train`, name its run directory");
  }
  const bool has_own_secret = target.run && file_exists(target.run->secret_file());
  if (!target.servers.addresses.empty())
    target.servers.secret =
        Secret::find(has_own_secret ? target.run->secret_file() : settings.network.secret_file);
  return target;
}

const char* state_of(const protocol::TrainerRecord& row) {
  constexpr std::array kNames{"working", "settled", "diverged", "left", "stalled", "failed"};
  if (row.silent_seconds < 0) return "absent";
  if (row.activity < Activity::kLeft && !row.is_present) return "silent";
  return kNames.at(static_cast<std::size_t>(row.activity));
}

Json shard_row(const std::optional<Status>& before, const std::optional<Status>& now,
               const std::string& trouble) {
  if (!now) return {{"state", "unreachable"}, {"trouble", trouble}};
  const bool comparable =
      before && before->shard_incarnation == now->shard_incarnation && now->nonce > before->nonce;
  const double seconds = comparable ? to_seconds(Duration(now->nonce - before->nonce)) : 0;
  const auto speed = [&](std::uint64_t protocol::ShardLoad::*field) {
    return comparable ? static_cast<double>(now->load.*field - before->load.*field) / seconds : 0;
  };
  return {{"state", now->generation == 0 ? "empty"
                    : !now->filled       ? "filling"
                    : now->stopping      ? "stopping"
                                         : "serving"},
          {"bytes", now->load.center_bytes},
          {"requests", now->load.requests},
          {"requests_per_second", speed(&protocol::ShardLoad::requests)},
          {"bytes_per_second", speed(&protocol::ShardLoad::bytes)},
          {"repeats", now->load.repeats},
          {"refusals", now->load.refusals},
          {"peak_resident_bytes", now->load.peak_resident_bytes}};
}

/// Null if no server answers.
Json survey(const Target& target) {
  StatusClient status_client(target.servers, true);
  const Statuses& now = status_client.statuses();
  const auto answered = [](const std::optional<Status>& status) { return status.has_value(); };
  for (const Instant end = Clock::now() + 3s;
       Clock::now() < end && !std::all_of(now.begin(), now.end(), answered);)
    status_client.poll();
  const Statuses before = now;
  for (const Instant end = Clock::now() + 500ms; Clock::now() < end;) status_client.poll();
  auto best = std::find_if(now.begin(), now.end(),
                           [](const auto& status) { return status && status->generation != 0; });
  if (best == now.end()) best = std::find_if(now.begin(), now.end(), answered);
  if (best == now.end()) return {};

  const Status& job = best->value();
  constexpr std::array kPhases{"waiting", "seeding", "training", "draining", "saved", "closed"};
  const bool has_budget = job.generation != 0 && job.directive.budget_steps < protocol::kNoBudget;
  Json report{
      {"status", kPhases.at(static_cast<std::size_t>(job.directive.phase))},
      {"steps", job.directive.earlier.steps + job.total.steps},
      {"budget_steps",
       has_budget ? Json(job.directive.earlier.steps + job.directive.budget_steps) : Json()},
      {"samples", job.directive.earlier.samples + job.total.samples},
      {"samples_per_second", 0},
      {"chief_present", job.chief_present},
      {"evaluators", job.evaluators},
      {"alarm", job.alarm.empty() ? Json() : Json(printable(job.alarm))},
      {"workers", Json::array()}};
  double speed = 0;
  for (const protocol::TrainerRecord& row : job.trainers) {
    speed += row.samples_per_second;
    report["workers"].push_back(
        {{"rank", row.rank},
         {"device", printable(row.device)},
         {"state", state_of(row)},
         {"steps", row.work.steps},
         {"samples_per_second", row.samples_per_second},
         {"seconds_since_contact", row.silent_seconds < 0 ? Json() : Json(row.silent_seconds)},
         {"exchanges", row.work.exchanges},
         {"reseeds", row.work.reseeds}});
  }
  report["samples_per_second"] = speed;
  for (std::size_t shard = 0; shard < now.size(); ++shard) {
    Json row{{"address", target.servers.addresses[shard].to_string()}};
    row.update(shard_row(before[shard], now[shard], status_client.trouble(shard)));
    report["shards"].push_back(row);
  }
  return report;
}

std::string number(const Json& value) {
  return with_commas(value.is_number() ? value.get<double>() : 0);
}

void print_live(const Json& report) {
  fmt::print("{}: step {}{}, {} samples/s; the chief is {}\n", report["status"].get<std::string>(),
             number(report["steps"]),
             report["budget_steps"].is_null() ? "" : " of " + number(report["budget_steps"]),
             number(report["samples_per_second"]),
             report["chief_present"] == true ? "present" : "AWAY");
  if (!report["alarm"].is_null()) fmt::print("ALARM: {}\n", report["alarm"].get<std::string>());
  constexpr const char* kWorker = "{:<36}{:<10}{:>12}{:>12}{:>14}{:>9}\n";
  fmt::print("\n");
  fmt::print(kWorker, "Worker", "State", "Steps", "Samples/s", "Last contact", "Reseeds");
  for (const Json& row : report["workers"]) {
    const auto device = row["device"].get<std::string>();
    const Json& silence = row["seconds_since_contact"];
    fmt::print(kWorker, device.empty() ? "rank " + number(row["rank"]) : device,
               row["state"].get<std::string>(), number(row["steps"]),
               number(row["samples_per_second"]),
               silence.is_null() ? "never" : fmt::format("{:.1f} s ago", silence.get<double>()),
               number(row["reseeds"]));
  }
  constexpr const char* kShard = "{:<35} {:<10}{:>12}{:>12}{:>14}{:>13}\n";
  fmt::print("\n");
  fmt::print(kShard, "Shard", "State", "Holds", "Requests/s", "Served/s", "Peak memory");
  for (const Json& row : report["shards"]) {
    const auto address = row["address"].get<std::string>();
    if (row.contains("trouble")) {
      fmt::print("{:<35} unreachable: {}\n", address, row["trouble"].get<std::string>());
      continue;
    }
    fmt::print(kShard, address, row["state"].get<std::string>(), format_bytes(row["bytes"]),
               number(row["requests_per_second"]), format_bytes(row["bytes_per_second"]),
               format_bytes(row["peak_resident_bytes"]));
  }
}

ExitCode status(const Flags& flags) {
  const Target target = find_target(flags);
  const Json report = target.servers.addresses.empty() ? Json() : survey(target);
  if (!report.is_null()) {
    flags.has("json")
        ? fmt::print("{}\n", report.dump(2, ' ', false, Json::error_handler_t::replace))
        : print_live(report);
    return ExitCode::kFinished;
  }
  if (const auto summary = target.run ? read_summary(target.run->summary_file()) : std::nullopt) {
    const std::string text = read_file(target.run->summary_file());
    if (flags.has("json")) {
      fmt::print("{}", text);
    } else {
      fmt::print("No job is running. The last one {} after {} steps{}\n",
                 summary->outcome == protocol::Outcome::kFinished      ? "finished"
                 : summary->outcome == protocol::Outcome::kInterrupted ? "was interrupted"
                                                                       : "failed",
                 with_commas(static_cast<double>(summary->work.steps)),
                 summary->reason.empty() ? "." : ": " + printable(summary->reason));
    }
    return ExitCode::kFinished;
  }
  if (target.servers.addresses.empty() && Checkpoints(target.run->checkpoints()).any()) {
    throw Error("no job is running in " + target.run->path() +
                    ", and the last one left checkpoints but no summary; see its logs",
                ExitCode::kPeerUnreachable);
  }
  if (target.servers.addresses.empty())
    throw Error("no chief has opened a job in " + target.run->path(), ExitCode::kPeerUnreachable);
  throw Error(fmt::format("no server answers, from {} on; is the job running?",
                          target.servers.addresses.front().to_string()),
              ExitCode::kPeerUnreachable);
}

}  // namespace

Command status_command() {
  std::vector<Flag> flags = with_cluster_flags(config_flags());
  flags.push_back({"json", "", "Prints JSON"});
  return {{"easgd status", "CONFIG|RUN_DIR", "Shows a live job's progress, workers and shards.",
           "easgd status runs/first", flags},
          status};
}

}  // namespace easgd::cli
