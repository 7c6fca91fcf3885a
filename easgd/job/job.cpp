#include "easgd/job/job.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>

#include "easgd/base/config_reading.h"
#include "easgd/base/limits.h"
#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/document.h"
#include "easgd/metrics/summary.h"
#include "easgd/storage/run_directory.h"

namespace easgd {
namespace {

std::size_t task_count(const ClusterSpec& cluster) {
  std::size_t count = 0;
  for (const std::string& job : cluster.jobs()) count += cluster.tasks(job).size();
  return count;
}

void complete_from(const ClusterSpec& in_config, ClusterDescription& described) {
  ClusterSpec& cluster = described.cluster;
  const bool has_chief = !cluster.tasks("chief").empty() || !cluster.tasks("master").empty();
  for (const std::string job : {"ps", "chief", "master"}) {
    if (job == "ps" ? !cluster.tasks(job).empty() || described.task->job == "ps" : has_chief)
      continue;
    std::vector<Address> addresses;
    for (const Task& task : in_config.tasks(job)) addresses.push_back(in_config.address(task));
    cluster.add_job(job, addresses);
  }
}

}  // namespace

Address Job::listening_address() const {
  const auto& listen = settings.network.listen;
  if (!listen) return address();
  return config::blame(Options(config).section("network"), "listen", [&] {
    const bool is_bare_v6 =
        !listen->starts_with('[') && std::count(listen->begin(), listen->end(), ':') > 1;
    const std::string text = is_bare_v6 ? "[" + *listen + "]" : *listen;
    if (text.ends_with(']') || text.find(':') == std::string::npos) {
      return Address{Address::parse(text + ":1").host, address().port};
    }
    return Address::parse(text);
  });
}

std::optional<Address> Job::metrics_address() const {
  std::optional<Address> found = settings.metrics.prometheus;
  const std::vector<Task> listed = cluster.tasks(task.job);
  if (!found || found->port == 0 || task.index >= std::ssize(listed)) return found;
  int port = found->port;
  for (const std::string& name : cluster.jobs()) {
    for (const Task& other : cluster.tasks(name)) {
      const bool is_before = std::tie(name, other.index) < std::tie(task.job, task.index);
      if (is_before && cluster.address(other).host == cluster.address(task).host) ++port;
    }
  }
  if (port > 65535)
    Options(config).section("metrics").fail("prometheus", "leaves too few ports for this host");
  found->port = static_cast<std::uint16_t>(port);
  return found;
}

Servers Job::servers() const {
  Servers found{.secret = secret()};
  for (const Task& server : roles.servers) {
    found.addresses.push_back(server == task ? address() : cluster.address(server));
  }
  return found;
}

std::vector<Task> Job::neighbours() const {
  if (!roles.rank_of(task)) return {};
  if (roles.is_open) return {task};
  const Address& own = cluster.address(task);
  std::vector<Task> near = roles.trainers;
  std::erase_if(near, [&](const Task& trainer) {
    const Address& other = cluster.address(trainer);
    return other.host != own.host && !(other.is_loopback() && own.is_loopback());
  });
  return near;
}

int Job::threads() const {
  const int sharers = std::max(1, static_cast<int>(neighbours().size()));
  return settings.train.threads.value_or(std::max(1, usable_cores() / sharers));
}

bool Job::is_over() const {
  if (!settings.run_dir || accepts_changes) return false;
  const RunDirectory run(*settings.run_dir);
  const auto summary = read_summary(run.summary_file());
  if (!summary || summary->outcome != protocol::Outcome::kFinished) return false;
  try {
    Options before = config::load(run.config_file());
    const TrainSettings old = read_settings(before, cluster).train;
    if (old.steps != settings.train.steps || old.epochs != settings.train.epochs ||
        !(old.steps || old.epochs))
      return false;
    // A program with its own loop may have finished short of the budget.
    if (!old.epochs && summary->work.steps < old.steps) return false;
  } catch (const InputError&) {
    return false;
  }
  log::info(fmt::format("the run in {} has already finished", run.path()));
  return true;
}

ClusterDescription find_cluster(Options& config, const ClusterSpec& given,
                                const std::optional<Task>& task) {
  const ClusterSpec in_config = read_cluster(config);
  const auto text = given.empty() || !task ? environment("TF_CONFIG") : std::nullopt;
  ClusterDescription described = text ? parse_tf_config(*text) : ClusterDescription();
  if (task && task != described.task) {
    described.task = task;
    described.own_address.reset();
  }
  if (!given.empty()) return {given, described.task};
  if (described.cluster.empty() && !described.partial) return {in_config, described.task};
  if (!described.task) {
    throw InputError(
        "TF_CONFIG has a cluster but no task; add its type and index, or pass --job-name and "
        "--task-index");
  }
  if (described.partial) complete_from(in_config, described);
  return described;
}

Job make_job(Options config, ClusterDescription described) {
  const Settings settings = read_settings(config, described.cluster);
  const Address any_port{"127.0.0.1", 0};
  if (described.cluster.empty() && !described.partial) {
    if (described.task.value_or(Task{"worker", 0}) != Task{"worker", 0}) {
      throw InputError(fmt::format(
          "no cluster is given for {}; add `cluster` to the config, set TF_CONFIG, or pass "
          "--ps-hosts and --worker-hosts. To train on this host alone, use `easgd train`",
          described.task->device().to_string()));
    }
    described.cluster.add_job("worker", {any_port});
  }
  const Roles roles(described, settings.train.chief_trains);
  const Task task = described.task.value_or(roles.chief);
  if (task.job == "evaluator" && task.index >= static_cast<int>(protocol::kMaxEvaluators)) {
    throw InputError(fmt::format("a job may have {} evaluators at most", protocol::kMaxEvaluators));
  }
  const bool unlisted = task.job == "evaluator" || described.own_address ||
                        (described.partial && (task == roles.chief || task.job == "worker"));
  if (!unlisted) described.cluster.address(task);  // Throws if the cluster lacks it.
  if (settings.train.deterministic && roles.is_open && task.job != "ps") {
    config.section("train").fail("deterministic", "needs a cluster that lists all its workers");
  }
  // Nobody else has to reach a cluster's only task.
  const bool alone =
      !described.partial && task_count(described.cluster) == 1 && task == roles.chief;
  return {config, settings, described.cluster,
          roles,  task,     alone ? any_port : described.own_address};
}

void check_is_for_own_loop(Options config) {
  for (const char* key : {"model", "data", "plugins"}) {
    if (config.has(key))
      config.fail(key, "has no meaning in a program with a loop of its own; remove it");
  }
}

Job make_own_job(const Options& config, ClusterDescription described,
                 const std::string& default_job) {
  if (!described.task && !described.cluster.empty() &&
      described.cluster.tasks(default_job).size() != 1) {
    throw InputError("say which task this is, with --task-index (and --job-name) or TF_CONFIG");
  }
  if (!described.task) described.task = {default_job, 0};
  return make_job(config, described);
}

}  // namespace easgd
