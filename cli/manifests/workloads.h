#pragma once

// The Kubernetes objects that run a job's tasks. Each function throws InputError.

#include "cli/manifests/pods.h"
#include "easgd/cluster.h"

namespace easgd::cli {

struct Role {
  std::string name;  ///< The cluster's job, such as "ps".
  int count = 1;
  Pods::Json pod;  ///< Its template.
};

/// For a `kind` of `--for`. `arguments` and `expanded` are as for `Pods::task`.
std::vector<Role> roles_of(const ManifestRequest& request, const Pods& pods,
                           const std::string& kind, const std::vector<std::string>& arguments,
                           const std::vector<std::string>& expanded = {});
/// The tasks' addresses in the workload of this kind and name. Workers that may be scaled are left
/// out.
ClusterSpec cluster_of(const ManifestRequest& request, const std::string& kind,
                       const std::string& name);

Pods::Json tfjob(const ManifestRequest& request, const Pods& pods, const std::vector<Role>& roles);
/// A headless Service, and an Indexed Job for each role.
std::vector<Pods::Json> indexed_jobs(const ManifestRequest& request, const Pods& pods,
                                     const std::vector<Role>& roles);
Pods::Json jobset(const ManifestRequest& request, const Pods& pods, const std::vector<Role>& roles);
/// Kubeflow Trainer keeps the pods in a runtime, and a TrainJob only names that.
Pods::Json training_runtime(const ManifestRequest& request, const Pods& pods,
                            const std::vector<Role>& roles);
Pods::Json trainjob(const ManifestRequest& request, const Pods& pods);
/// What a workload of this kind calls a role's Job.
std::string job_name_of(const std::string& kind, const std::string& role);

/// An Experiment, after whatever its trials share.
std::vector<Pods::Json> katib_objects(const ManifestRequest& request, const Pods& pods,
                                      const Flags& flags);

}  // namespace easgd::cli
