#include "easgd/job/command_line.h"

#include <fmt/format.h>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/cluster/scheduler.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/storage/run_directory.h"

namespace easgd {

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
  flags.push_back({"ps-beside", "", "Those servers run beside the workers, and not as tasks"});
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

ClusterDescription find_cluster(const Flags& flags, Options& config,
                                const std::string& default_job) {
  return find_cluster(config, cluster_from_flags(flags), task_from_flags(flags, default_job));
}

bool place_by_scheduler(const Flags& flags, const std::string& default_job, int default_servers,
                        ClusterDescription& described) {
  Placing placing{flags.text("job-name").value_or(default_job), flags.has("job-name"),
                  flags.integer("ps", 0, kMaxServers).value_or(default_servers)};
  placing.first_port = flags.integer("port", 1, 65535).value_or(placing.first_port);
  placing.has_servers_beside = flags.has("ps-beside");
  ClusterDescription placed = described;
  // `--job-name` alone stands for that job's first task only if nobody knows better.
  if (!flags.has("task-index") && !flags.has("task-id") && !environment("TF_CONFIG"))
    placed.task.reset();
  if (!ask_scheduler(placing, placed)) return false;
  described = placed;
  return true;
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
