#include "easgd/config/job.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "easgd/base/file.h"
#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/cluster/scheduler.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/config/reading.h"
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

ClusterSpec cluster_from_flags(const Flags& flags) {
  ClusterSpec cluster;
  for (const std::string name : {"cluster-spec", "ps-hosts", "worker-hosts"}) {
    const auto text = flags.text(name);
    if (!text) continue;
    try {
      if (name == "cluster-spec") {
        cluster = parse_cluster_spec(*text);
      } else {
        cluster.add_job(split(name, '-').front(), parse_addresses(*text));
      }
    } catch (const InputError& failure) {
      throw InputError(fmt::format("--{}: {}", name, failure.what()));
    }
  }
  return cluster;
}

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

std::vector<Flag> config_flags() {
  return {{"set", "KEY=VALUE", "Overrides a config key; repeatable"}};
}

std::vector<Flag> run_flags() {
  std::vector<Flag> flags = config_flags();
  flags.push_back({"run-dir", "DIR", "Where the run is kept; one that exists is resumed"});
  flags.push_back({"resume", "", "Resumes even though training settings have changed"});
  return flags;
}

std::vector<Flag> with_cluster_flags(std::vector<Flag> others) {
  others.insert(others.end(), {{"job-name", "JOB", "This task's job in the cluster"},
                               {"task-index", "I", "This task's index in its job"},
                               {"task-id", "I", "The same as --task-index"},
                               {"ps-hosts", "LIST", "The servers, as host:port,host:port"},
                               {"worker-hosts", "LIST", "The workers, likewise"},
                               {"cluster-spec", "SPEC",
                                "All jobs, as 'ps|host:port;host:port,worker|host:port'"}});
  return others;
}

std::vector<Flag> task_flags() {
  std::vector<Flag> flags = with_cluster_flags(run_flags());
  flags.push_back({"ps", "N", "How many tasks are servers, where Slurm or MPI makes the cluster"});
  flags.push_back({"port", "P", "The first port on each of their hosts; 8888 by default"});
  flags.push_back({"paths-from", "DIR", "Where the config's relative paths start"});
  flags.push_back(
      {"listen", "HOST[:PORT]", "Where to listen, if not at the cluster's address for this task"});
  flags.push_back({"quiet", "", "Writes only warnings and errors to standard error"});
  return flags;
}

Options load_config(const Flags& flags) {
  Options config = config::load(flags.operands().empty() ? "/dev/null" : flags.operand(),
                                flags.texts("set"), flags.text("paths-from"));
  if (const auto listen = flags.text("listen"))
    config::assign(config, "network.listen=" + config::json_text(*listen));
  if (const auto run_dir = flags.text("run-dir")) {
    config::Node& node = config.node().child("run_dir");
    node.kind = config::Node::Kind::kScalar;
    node.scalar = *run_dir;
    node.origin = {"--run-dir", {}};
  }
  return config;
}

std::optional<Task> task_from_flags(const Flags& flags, const std::string& job) {
  auto index = flags.integer("task-index", 0, kMaxTrainers);
  if (!index) index = flags.integer("task-id", 0, kMaxTrainers);
  const auto named_job = flags.text("job-name");
  if (index) return Task{named_job.value_or(job), *index};
  if (!named_job) return std::nullopt;
  const auto text = environment("TF_CONFIG");
  const auto assigned = text ? parse_tf_config(*text).task : std::nullopt;
  return assigned && assigned->job == *named_job ? assigned : Task{*named_job, 0};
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

ClusterDescription find_cluster(const Flags& flags, Options& config,
                                const std::string& default_job) {
  return find_cluster(config, cluster_from_flags(flags), task_from_flags(flags, default_job));
}

bool place_by_scheduler(const Flags& flags, const std::string& default_job, int default_servers,
                        ClusterDescription& described) {
  Placing placing{flags.text("job-name").value_or(default_job), flags.has("job-name"),
                  flags.integer("ps", 0, kMaxServers).value_or(default_servers)};
  placing.first_port = flags.integer("port", 1, 65535).value_or(placing.first_port);
  ClusterDescription placed = described;
  // `--job-name` alone stands for that job's first task only if nobody knows better.
  if (!flags.has("task-index") && !flags.has("task-id") && !environment("TF_CONFIG"))
    placed.task.reset();
  if (!ask_scheduler(placing, placed)) return false;
  described = placed;
  return true;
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

void check_is_for_a_guest(Options config) {
  for (const char* key : {"model", "data", "plugins"}) {
    if (config.has(key))
      config.fail(key, "has no meaning in a program with a loop of its own; remove it");
  }
  if (Options train = config.section("train"); train.has("epochs"))
    train.fail("epochs", "needs the config's data; count in `steps`");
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

Job join_job(const Flags& flags, const std::string& default_job) {
  Options config = load_config(flags);
  ClusterDescription described = find_cluster(flags, config, default_job);
  place_by_scheduler(flags, default_job, 0, described);
  Job job = make_own_job(config, described, default_job);
  job.accepts_changes = flags.has("resume");
  if ((job.task.job == "ps") != (default_job == "ps")) {
    throw InputError(fmt::format("{} is a task for {}", job.task.device().to_string(),
                                 job.task.job == "ps" ? "easgd-ps" : "easgd-worker"));
  }
  log::identify(short_name(job.task), flags.has("quiet"));
  if (const auto& run_dir = job.settings.run_dir) {
    log::copy_to(RunDirectory(*run_dir).log_file(short_name(job.task)));
  }
  return job;
}

}  // namespace easgd
