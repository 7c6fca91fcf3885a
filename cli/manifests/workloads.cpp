#include "cli/manifests/workloads.h"

#include <fmt/format.h>

#include <cctype>

namespace easgd::cli {
namespace {

using Template = Pods::Json;

constexpr const char* kTrainerApi = "trainer.kubeflow.org/v1alpha1";

/// A program of the user's is led by its first worker, since a chief would have to build its model.
std::vector<Role> counts_of(const ManifestRequest& request) {
  std::vector<Role> roles{{"ps", request.servers}, {"worker", request.workers}};
  if (request.command.empty()) roles.insert(roles.begin(), {"chief", 1});
  if (request.has_evaluator) roles.push_back({"evaluator", 1});
  return roles;
}

Template on_exit_codes(const char* action, const std::vector<int>& codes) {
  return {{"action", action}, {"onExitCodes", {{"operator", "In"}, {"values", codes}}}};
}

/// A Job with a failure policy replaces a pod only once that has ended, which one on a lost node
/// never reports. So only the chief has a policy: a worker stands in for it meanwhile, and it fails
/// at once on the bad input that every task would meet.
Template job_spec(const ManifestRequest& request, const Role& role) {
  Template spec{{"completionMode", "Indexed"},
                {"completions", role.count},
                {"parallelism", role.count},
                {"backoffLimitPerIndex", request.max_restarts}};
  if (role.name == "chief") {
    Template& rules = spec["podFailurePolicy"]["rules"];
    rules.push_back({{"action", "Ignore"},
                     {"onPodConditions",
                      Template::array({{{"type", "DisruptionTarget"}, {"status", "True"}}})}});
    rules.push_back(on_exit_codes("Ignore", {130, 143}));
    rules.push_back(on_exit_codes("FailIndex", {1, 2}));
  } else {
    spec["podReplacementPolicy"] = "TerminatingOrFailed";
  }
  spec["template"] = role.pod;
  spec["template"]["spec"]["restartPolicy"] = "Never";
  return spec;
}

/// With no failure policy, the set is never restarted as a whole: each Job replaces its own pods.
Template jobset_spec(const ManifestRequest& request, const std::string& kind,
                     const std::vector<Role>& roles) {
  Template spec;
  // A name would otherwise keep a lost pod's address beside its successor's.
  spec["network"] = {{"enableDNSHostnames", true}, {"publishNotReadyAddresses", false}};
  spec["successPolicy"]["operator"] = "All";
  // Servers end last, and a lost chief is done without. But Katib's collector is in its pod.
  if (request.target != "katib")
    spec["successPolicy"]["targetReplicatedJobs"] = {"ps", job_name_of(kind, "worker")};
  for (const Role& role : roles) {
    Template job{{"name", job_name_of(kind, role.name)}, {"replicas", 1}};
    if (job["name"] == "node")
      job["template"]["metadata"]["labels"]["trainer.kubeflow.org/trainjob-ancestor-step"] =
          "trainer";
    job["template"]["spec"] = job_spec(request, role);
    spec["replicatedJobs"].push_back(job);
  }
  return spec;
}

}  // namespace

std::string job_name_of(const std::string& kind, const std::string& role) {
  return kind == "trainjob" && role == "worker" ? "node" : role;
}

std::vector<Role> roles_of(const ManifestRequest& request, const Pods& pods,
                           const std::string& kind, const std::vector<std::string>& arguments,
                           const std::vector<std::string>& expanded) {
  // The operators look for these names.
  const char* container = kind == "tfjob" ? "tensorflow" : kind == "trainjob" ? "node" : "easgd";
  std::vector<Role> roles = counts_of(request);
  for (Role& role : roles) {
    std::vector<std::string> own = arguments;
    if (kind != "tfjob") own.push_back("--job-name=" + role.name);
    if (kind != "tfjob" && request.is_scalable) own.emplace_back("--scalable");
    role.pod = pods.task(role.name, container, own, expanded);
  }
  return roles;
}

ClusterSpec cluster_of(const ManifestRequest& request, const std::string& kind,
                       const std::string& name) {
  const char* pattern = kind == "tfjob"  ? "{0}-{1}-{2}"
                        : kind == "jobs" ? "{0}-{1}-{2}.{0}"
                                         : "{0}-{1}-0-{2}.{0}";
  ClusterSpec cluster;
  for (const Role& role : counts_of(request)) {
    if (role.name == "worker" && request.is_scalable) continue;
    std::vector<Address> addresses(role.count);
    for (int index = 0; index < role.count; ++index) {
      addresses[index] = {
          fmt::format(fmt::runtime(pattern), name, job_name_of(kind, role.name), index),
          Pods::kPort};
    }
    cluster.add_job(role.name, addresses);
  }
  return cluster;
}

Template tfjob(const ManifestRequest& request, const Pods& pods, const std::vector<Role>& roles) {
  Template job = pods.object("kubeflow.org/v1", "TFJob");
  Template& spec = job["spec"];
  spec["runPolicy"]["cleanPodPolicy"] = "Running";
  // Worker 0's end would otherwise have the others removed while they are still in their own code.
  if (!request.command.empty()) spec["successPolicy"] = "AllWorkers";
  if (request.is_scalable) spec["enableDynamicWorker"] = true;
  for (const Role& role : roles) {
    Template pod = role.pod;
    pod["spec"]["containers"][0]["ports"].push_back(
        {{"name", "tfjob-port"}, {"containerPort", Pods::kPort}});
    std::string type = role.name == "ps" ? "PS" : role.name;
    type.front() = static_cast<char>(std::toupper(type.front()));
    spec["tfReplicaSpecs"][type] = {
        {"replicas", role.count}, {"restartPolicy", "ExitCode"}, {"template", pod}};
  }
  return job;
}

std::vector<Template> indexed_jobs(const ManifestRequest& request, const Pods& pods,
                                   const std::vector<Role>& roles) {
  std::vector<Template> objects;
  objects.emplace_back(pods.object("v1", "Service"))["spec"] = {{"clusterIP", "None"},
                                                                {"selector", pods.labels("")}};
  for (const Role& role : roles) {
    Template& job = objects.emplace_back(pods.object("batch/v1", "Job", role.name));
    job["spec"] = job_spec(request, role);
    job["spec"]["template"]["spec"]["subdomain"] = request.name;
  }
  return objects;
}

Template jobset(const ManifestRequest& request, const Pods& pods, const std::vector<Role>& roles) {
  Template set = pods.object("jobset.x-k8s.io/v1alpha2", "JobSet");
  set["spec"] = jobset_spec(request, "jobset", roles);
  return set;
}

Template training_runtime(const ManifestRequest& request, const Pods& pods,
                          const std::vector<Role>& roles) {
  Template runtime = pods.object(kTrainerApi, "TrainingRuntime");
  runtime["spec"]["mlPolicy"]["numNodes"] = request.workers;
  runtime["spec"]["template"]["spec"] = jobset_spec(request, "trainjob", roles);
  return runtime;
}

Template trainjob(const ManifestRequest& request, const Pods& pods) {
  Template job = pods.object(kTrainerApi, "TrainJob");
  job["spec"]["runtimeRef"] = {
      {"apiGroup", "trainer.kubeflow.org"}, {"kind", "TrainingRuntime"}, {"name", request.name}};
  job["spec"]["trainer"]["numNodes"] = request.workers;
  return job;
}

}  // namespace easgd::cli
