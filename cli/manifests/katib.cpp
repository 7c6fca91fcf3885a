// A trial's name and values reach its pods as annotations, which is all that every kind of workload
// lets Katib vary, and from there their commands as variables.
#include <fmt/format.h>

#include <algorithm>

#include "cli/manifests/workloads.h"
#include "cli/script.h"
#include "cli/sweeping/spec.h"
#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/document.h"
#include "easgd/job/command_line.h"

namespace easgd::cli {
namespace {

/// Katib splices values into the trial's text, and then joins a command for a shell.
void check_plain_for_katib(const std::string& word) {
  if (!matches(word, "[A-Za-z0-9_./:=+,@%-]+"))
    throw InputError(
        in_quotes(word) +
        " would reach a shell unquoted under Katib; use only letters, digits and _./:=+,@%-");
}

std::vector<Axis> checked_axes(const ManifestRequest& request, const Flags& flags) {
  std::vector<std::string> varied = flags.texts("vary");
  if (varied.empty()) varied = {"elastic.communication_period=1,4,16,64"};
  std::vector<Axis> axes;
  for (const std::string& text : varied) {
    const Axis& axis = axes.emplace_back(axis_from_flag("--vary", text));
    if (std::ranges::count(axes, axis.key, &Axis::key) > 1)
      throw InputError("--vary has " + axis.key + " twice");
    for (const std::string& value : axis.values) {
      if (std::ranges::count(axis.values, value) > 1)
        throw InputError(fmt::format("--vary has {}={} twice", axis.key, value));
      check_plain_for_katib(axis.key + "=" + value);
      Options config = load_config(flags);
      config::assign(config, axis.key + "=" + value, axis.origin);
      check_variant(request, config);
    }
  }
  if (request.lacks_eval) throw InputError("Katib needs a loss to minimize, so set data.eval");
  if (!request.command.empty())
    log::warning(
        "Katib minimizes the loss that the program passes to report(loss=...), if it does");
  return axes;
}

/// As `--cluster-spec` takes it, for a name that only the kubelet knows.
std::string cluster_of_trial(const ManifestRequest& request) {
  constexpr std::size_t kLongestText = 30'000;  // Expanded, it must fit one argument of 128 KiB.
  const ClusterSpec cluster = cluster_of(request, request.trial, "X");
  std::vector<std::string> jobs;
  for (const std::string& job : cluster.jobs())
    jobs.push_back(job + "|" + join(addresses_of(cluster, job), ";"));
  std::string text = join(split(join(jobs, ","), 'X'), "$(trial)");
  if (text.size() > kLongestText)
    throw InputError("so many tasks do not fit a trial's command; use --trial tfjob");
  return text;
}

/// Katib adds to the command of a shell. One that it started itself would die of SIGTERM, and so
/// have the task killed before it has saved.
void run_in_a_shell(Pods::Json& pod) {
  Pods::Json& command = pod["spec"]["containers"][0]["command"];
  std::string line = R"(run() { "$@" & trap "kill $!; wait $!; exit 143" TERM; wait $!; }; run)";
  for (const Pods::Json& word : command) line += " " + shell_word(word);
  command = {"sh", "-c", line};
}

void add_trial(const ManifestRequest& request, const Pods& pods, const std::vector<Axis>& axes,
               Pods::Json& trial, std::vector<Pods::Json>& shared) {
  const std::string& kind = request.trial;
  std::vector<std::string> expanded{"--run-dir=" + pods.run_dir() + "/$(trial)"};
  if (kind != "tfjob") expanded.push_back("--cluster-spec=" + cluster_of_trial(request));
  trial["trialParameters"].push_back({{"name", "trial"}, {"reference", "${trialSpec.Name}"}});
  for (const Axis& axis : axes) {
    const std::string name = fmt::format("value{}", trial["trialParameters"].size());
    trial["trialParameters"].push_back({{"name", name}, {"reference", axis.key}});
    expanded.push_back(fmt::format("--set={}=$({})", axis.key, name));
  }
  // Without times, Katib cannot tell which score is the latest.
  std::vector<Role> roles = roles_of(request, pods, kind, {"--set=metrics.print=timed"}, expanded);
  Pods::Json patches;
  for (Role& role : roles) {
    Pods::Json annotations;
    for (const Pods::Json& parameter : trial["trialParameters"]) {
      const std::string name = parameter["name"];
      annotations["easgd/" + name] = "${trialParameters." + name + "}";
      const std::string path = "metadata.annotations['easgd/" + name + "']";
      role.pod["spec"]["containers"][0]["env"].push_back(
          {{"name", name}, {"valueFrom", {{"fieldRef", {{"fieldPath", path}}}}}});
    }
    if (kind != "trainjob") role.pod["metadata"]["annotations"].update(annotations);
    Pods::Json patch{{"name", job_name_of(kind, role.name)}};
    patch["template"]["spec"]["template"]["metadata"]["annotations"] = annotations;
    patches.push_back(patch);
  }
  Role& leader = request.command.empty() ? roles.front() : roles.back();
  run_in_a_shell(leader.pod);
  trial["primaryContainerName"] = leader.pod["spec"]["containers"][0]["name"];

  Pods::Json& job = trial["trialSpec"];
  job = kind == "tfjob"    ? tfjob(request, pods, roles)
        : kind == "jobset" ? jobset(request, pods, roles)
                           : trainjob(request, pods);
  job.erase("metadata");
  if (kind == "trainjob") {
    shared.push_back(training_runtime(request, pods, roles));
    Pods::Json& patch = job["spec"]["runtimePatches"][0];
    patch["manager"] = "katib.kubeflow.org/easgd";
    patch["trainingRuntimeSpec"]["template"]["spec"]["replicatedJobs"] = patches;
  }
  if (kind == "tfjob") return;
  trial["primaryPodLabels"] = {{"app.kubernetes.io/component", leader.name},
                               {"batch.kubernetes.io/job-completion-index", "0"}};
  const auto condition = [](const char* type) {
    return fmt::format(R"(status.conditions.#(type=="{}")#|#(status=="True")#)", type);
  };
  trial["successCondition"] = condition(kind == "jobset" ? "Completed" : "Complete");
  trial["failureCondition"] = condition("Failed");
}

}  // namespace

std::vector<Pods::Json> katib_objects(const ManifestRequest& request, const Pods& pods,
                                      const Flags& flags) {
  const std::vector<Axis> axes = checked_axes(request, flags);
  for (const std::string& word : request.command) check_plain_for_katib(word);
  check_plain_for_katib(pods.run_dir());
  Pods::Json experiment = pods.object("kubeflow.org/v1beta1", "Experiment");
  Pods::Json& spec = experiment["spec"];
  spec["objective"] = {{"type", "minimize"},
                       {"objectiveMetricName", "loss"},
                       {"additionalMetricNames", {"accuracy", "train_seconds", "wire_bytes"}}};
  for (const char* metric : {"loss", "accuracy", "train_seconds", "wire_bytes"})
    spec["objective"]["metricStrategies"].push_back({{"name", metric}, {"value", "latest"}});
  spec["algorithm"]["algorithmName"] = "grid";
  spec["metricsCollectorSpec"]["collector"]["kind"] = "StdOut";
  std::size_t trials = 1;
  for (const Axis& axis : axes) {
    spec["parameters"].push_back({{"name", axis.key},
                                  {"parameterType", "categorical"},
                                  {"feasibleSpace", {{"list", axis.values}}}});
    trials = std::min<std::size_t>(trials * axis.values.size(), 1 << 20);
  }
  spec["parallelTrialCount"] = 1;
  spec["maxTrialCount"] = trials;
  spec["maxFailedTrialCount"] = trials;
  Pods::Json trial{{"retain", true}};
  std::vector<Pods::Json> objects;
  add_trial(request, pods, axes, trial, objects);
  spec["trialTemplate"] = trial;
  objects.push_back(experiment);
  return objects;
}

}  // namespace easgd::cli
