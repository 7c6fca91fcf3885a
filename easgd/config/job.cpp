#include "easgd/config/job.h"

#include <fmt/core.h>

#include "easgd/base/file.h"
#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/storage/run_directory.h"

namespace easgd {
namespace {

TfConfig tf_config() { return parse_tf_config(environment("TF_CONFIG").value_or("")); }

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

}  // namespace

std::vector<Address> Job::server_addresses() const {
  std::vector<Address> addresses;
  for (const Task& server : roles.servers) addresses.push_back(cluster.address(server));
  return addresses;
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
  flags.push_back({"quiet", "", "Writes only warnings and errors to standard error"});
  return flags;
}

Options load_config(const Flags& flags) {
  Options config = config::load(flags.operand(), flags.texts("set"));
  if (const auto run_dir = flags.text("run-dir")) {
    config::Node& node = config.node().child("run_dir");
    node.kind = config::Node::Kind::kScalar;
    node.scalar = *run_dir;
    node.origin = {"--run-dir", {}};
  }
  return config;
}

ClusterSpec find_cluster(const Flags& flags, Options& config) {
  const ClusterSpec in_config = read_cluster(config);
  ClusterSpec cluster = cluster_from_flags(flags);
  if (cluster.empty()) cluster = tf_config().cluster;
  return cluster.empty() ? in_config : cluster;
}

std::optional<Task> find_task(const Flags& flags, const std::string& job) {
  auto index = flags.integer("task-index", 0, kMaxTrainers);
  if (!index) index = flags.integer("task-id", 0, kMaxTrainers);
  const auto named_job = flags.text("job-name");
  if (index) return Task{named_job.value_or(job), *index};
  auto assigned = tf_config().task;
  if (named_job && (!assigned || assigned->job != *named_job)) return Task{*named_job, 0};
  return assigned;
}

Job make_job(Options config, const ClusterSpec& cluster) {
  const Settings settings = read_settings(config, cluster);
  const Roles roles(cluster, settings.train.chief_trains);
  return {config, settings, cluster, roles, roles.chief};
}

Job join_job(const Flags& flags, const std::string& default_job) {
  Options config = load_config(flags);
  const ClusterSpec cluster = find_cluster(flags, config);
  if (cluster.empty()) {
    read_settings(config, cluster);  // It names a misspelt `cluster`.
    throw InputError(fmt::format(
        "no cluster is given; add `cluster` to the config, set TF_CONFIG, or pass --ps-hosts and "
        "--worker-hosts. To train on this host alone, run: easgd train {}",
        flags.operand()));
  }
  Job job = make_job(config, cluster);
  const auto given = find_task(flags, default_job);
  if (!given && cluster.tasks(default_job).size() != 1) {
    throw InputError("say which task this is, with --task-index (and --job-name) or TF_CONFIG");
  }
  job.task = given.value_or(Task{default_job, 0});
  if ((job.task.job == "ps") != (default_job == "ps")) {
    throw InputError(fmt::format("{} is a task for {}", job.task.device().to_string(),
                                 job.task.job == "ps" ? "easgd-ps" : "easgd-worker"));
  }
  if (job.task.job == "evaluator") {
    throw InputError("evaluator tasks are not supported; the chief evaluates the center");
  }
  cluster.address(job.task);  // Throws if the cluster lacks it.

  log::identify(short_name(job.task), flags.has("quiet"));
  if (const auto& run_dir = job.settings.run_dir) {
    log::copy_to(RunDirectory(*run_dir).log_file(short_name(job.task)));
  }
  return job;
}

}  // namespace easgd
