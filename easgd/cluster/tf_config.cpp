#include <fmt/format.h>

#include <map>

#include "easgd/base/config_reading.h"
#include "easgd/base/text.h"
#include "easgd/cluster/roles.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/node.h"

namespace easgd {
namespace {

/// An address with no port has Kubeflow's.
Address address_in(const std::string& text) {
  const bool has_port = text.find(':') != std::string::npos && !text.ends_with(']');
  return Address::parse(has_port || text.empty() ? text : text + ":2222");
}

std::map<int, Address> read_tasks(Options& cluster, const std::string& job) {
  std::map<int, Address> tasks;
  const auto add = [&](std::int64_t index, const std::string& text) {
    tasks[static_cast<int>(index)] =
        config::blame(cluster, job, [&] { return address_in(trimmed(text)); });
  };
  if (cluster.has_section(job)) {
    Options by_index = cluster.section(job);
    for (const std::string& key : by_index.keys()) {
      const std::int64_t index = parse_integer(key).value_or(-1);
      if (index < 0 || index >= kMaxTrainers)
        by_index.fail(key, fmt::format("is not a task's index, from 0 to {}", kMaxTrainers - 1));
      add(index, by_index.text(key));
    }
  } else if (cluster.node().find(job)->kind == config::Node::Kind::kList) {
    for (const std::string& text : cluster.texts(job)) add(std::ssize(tasks), text);
  } else {
    cluster.fail(job, "expected a list of addresses, or a map from indices to addresses");
  }
  return tasks;
}

}  // namespace

ClusterDescription parse_tf_config(std::string_view text) {
  if (trimmed(text).empty())
    throw InputError("TF_CONFIG is set but empty; fill it in, or unset it");
  // Other keys, such as Kubeflow's `environment`, are not ours to judge.
  Options root = Options::parse(text, "TF_CONFIG");
  ClusterDescription parsed;
  Options task = root.section("task");
  Options cluster =
      root.section(root.has("sparseCluster") && !root.has("cluster") ? "sparseCluster" : "cluster");
  if (!task.keys().empty()) {
    // With no cluster, TensorFlow fills in what is missing.
    const auto is_read = [&](const char* key) { return task.has(key) || !cluster.keys().empty(); };
    parsed.task = {
        is_read("type") ? task.text("type") : "worker",
        is_read("index") ? static_cast<int>(task.integer("index", {0, kMaxTrainers - 1})) : 0};
  }
  std::map<std::string, std::map<int, Address>> jobs;
  for (const std::string& job : cluster.keys()) {
    if (cluster.has(job)) jobs[job] = read_tasks(cluster, job);
  }
  const auto has_gaps = [](const auto& tasks) {
    return !tasks.empty() && tasks.rbegin()->first >= std::ssize(tasks);
  };
  parsed.partial =
      cluster.has_section("worker") && (jobs["worker"].size() < 2 || has_gaps(jobs["worker"]));

  for (const auto& entry : jobs) {
    const std::string& job = entry.first;
    const auto& tasks = entry.second;
    const bool own = parsed.task && parsed.task->job == job;
    // The dynamic form tells a server only its own address, as a list of one.
    const bool only_own =
        own && job == "ps" && parsed.partial && tasks.size() == 1 && !cluster.has_section(job);
    if (only_own || has_gaps(tasks) || (job == "worker" && parsed.partial)) {
      if (own && (only_own || tasks.contains(parsed.task->index))) {
        parsed.own_address = only_own ? tasks.begin()->second : tasks.at(parsed.task->index);
      } else if (own) {
        cluster.fail(job, fmt::format("has no task {}", parsed.task->index));
      }
      parsed.partial = parsed.partial || job != "evaluator";
      continue;
    }
    std::vector<Address> addresses;
    for (const auto& each : tasks) addresses.push_back(each.second);
    config::blame(cluster, job, [&] { parsed.cluster.add_job(job, addresses); });
  }
  if (parsed.task && parsed.task->job == "evaluator" && !parsed.cluster.tasks("master").empty()) {
    cluster.fail("master",
                 "evaluates by itself, as in TensorFlow; to have an evaluator, call it chief");
  }
  return parsed;
}

}  // namespace easgd
