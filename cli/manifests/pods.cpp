#include "cli/manifests/pods.h"

#include <fmt/format.h>

#include <filesystem>
#include <ranges>

#include "cli/script.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"

namespace easgd::cli {
namespace {

constexpr int kUser = 65532;
/// A server stays 25 seconds for a checkpoint, and the chief then scores the center.
constexpr int kGraceSeconds = 120;
/// How long a pod stays on a node that does not answer. Kubernetes would allow 300.
constexpr int kLostNodeSeconds = 30;
constexpr const char* kLabel = "[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?";
constexpr const char* kDottedName = "[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?";
constexpr const char* kNameRemedy = "small letters, digits and dashes";

/// A kubelet expands `$(NAME)` in a command, and takes `$$` for `$`.
Pods::Json unexpanded(const std::vector<std::string>& command) {
  Pods::Json words = Pods::Json::array();
  for (const std::string& word : command) {
    if (!is_utf8(word)) throw InputError(in_quotes(word) + " is not UTF-8, as Kubernetes needs");
    words.push_back(join(split(word, '$'), "$$"));
  }
  return words;
}

void add_volume(Pods::Json& spec, const std::string& name, const std::string& path,
                const std::string& kind, const Pods::Json& source, bool writes = true) {
  spec["volumes"].push_back({{"name", name}, {kind, source}});
  Pods::Json mount{{"name", name}, {"mountPath", path}};
  if (!writes) mount["readOnly"] = true;
  spec["containers"][0]["volumeMounts"].push_back(mount);
}

}  // namespace

Pods::Pods(const ManifestRequest& request, const Flags& flags)
    : request_(request),
      namespace_(matching(flags, "namespace", kLabel, kNameRemedy)),
      image_(matching(flags, "image", "[A-Za-z0-9][A-Za-z0-9._:/@-]{0,254}",
                      "a name such as my.host/easgd:1")
                 .value_or("easgd:" + split(version_line(), ' ').back())),
      claim_(matching(flags, "claim", kDottedName, kNameRemedy).value_or(request.name)),
      secret_(matching(flags, "secret", kDottedName, kNameRemedy).value_or(request.name)),
      environment_(matching(flags, "env-from", kDottedName, kNameRemedy)),
      service_account_(matching(flags, "service-account", kDottedName, kNameRemedy)),
      mount_(
          matching(flags, "mount", "(/[A-Za-z0-9_-][A-Za-z0-9._-]*)+", "a folder such as /mnt/data")
              .value_or("/data")),
      run_dir_(
          is_url(request.run_dir)
              ? checked_url(request.run_dir)
              : (std::filesystem::path(mount_) / request.run_dir).lexically_normal().string()) {
  if (matches(mount_, "/(tmp|etc|dev|usr|bin|lib|proc|sys|etc/easgd|dev/shm)"))
    throw InputError("the pods need " + mount_ + " for themselves; name another --mount");
  if (!is_url(run_dir_) && !run_dir_.starts_with(mount_ + "/")) {
    throw InputError(fmt::format(
        "the run directory {} is outside the volume at {}, so nothing would be kept; pass a "
        "relative --run-dir, or --mount",
        in_quotes(run_dir_), mount_));
  }
}

Pods::Json Pods::labels(const std::string& role) const {
  Json made{{"app.kubernetes.io/name", "easgd"}, {"app.kubernetes.io/instance", request_.name}};
  if (!role.empty()) made["app.kubernetes.io/component"] = role;
  return made;
}

Pods::Json Pods::object(const std::string& version, const std::string& kind,
                        const std::string& role) const {
  Json metadata{{"name", role.empty() ? request_.name : request_.name + "-" + role}};
  if (namespace_) metadata["namespace"] = *namespace_;
  metadata["labels"] = labels(role);
  return {{"apiVersion", version}, {"kind", kind}, {"metadata", metadata}};
}

Pods::Json Pods::pod(const std::string& role, const std::string& container,
                     const std::string& image, const std::vector<std::string>& command,
                     bool writes) const {
  Json spec{{"automountServiceAccountToken", false}, {"enableServiceLinks", false}};
  spec["securityContext"] = {{"runAsNonRoot", true},
                             {"runAsUser", kUser},
                             {"runAsGroup", kUser},
                             {"fsGroup", kUser},
                             {"fsGroupChangePolicy", "OnRootMismatch"},
                             {"seccompProfile", {{"type", "RuntimeDefault"}}}};
  if (service_account_) spec["serviceAccountName"] = *service_account_;
  Json& only = spec["containers"][0];
  only = {{"name", container},
          {"image", image},
          {"command", unexpanded(command)},
          {"workingDir", mount_}};
  only["env"].push_back({{"name", "HOME"}, {"value", "/tmp"}});
  // The user has no name in most images, and PyTorch asks for one.
  only["env"].push_back({{"name", "USER"}, {"value", "easgd"}});
  if (environment_) only["envFrom"].push_back({{"secretRef", {{"name", *environment_}}}});
  only["securityContext"] = {{"allowPrivilegeEscalation", false},
                             {"readOnlyRootFilesystem", true},
                             {"capabilities", {{"drop", Json::array({"ALL"})}}}};
  only["terminationMessagePolicy"] = "FallbackToLogsOnError";
  add_volume(spec, "data", mount_, "persistentVolumeClaim", {{"claimName", claim_}}, writes);
  add_volume(spec, "tmp", "/tmp", "emptyDir", Json::object());
  return {{"metadata", {{"labels", labels(role)}}}, {"spec", spec}};
}

Pods::Json Pods::resources(const std::string& role, bool trains) const {
  Json made;
  made["requests"]["cpu"] = std::to_string(trains ? request_.cpus : 1);
  if (role == "ps" && request_.server_bytes) {
    made["requests"]["memory"] = fmt::format("{}Mi", (*request_.server_bytes >> 20U) + 1);
  } else if (role != "ps" && request_.memory) {
    made["requests"]["memory"] = made["limits"]["memory"] = *request_.memory;
  }
  if (trains && request_.gpus > 0) made["limits"]["nvidia.com/gpu"] = request_.gpus;
  return made;
}

Pods::Json Pods::task(const std::string& role, const std::string& container,
                      const std::vector<std::string>& arguments,
                      const std::vector<std::string>& expanded) const {
  const bool trains = role == "worker" || (role == "chief" && request_.chief_trains);
  std::vector<std::string> command{"easgd", "task", "/etc/easgd/job.yaml",
                                   "--paths-from=" + mount_};
  command.insert(command.end(), arguments.begin(), arguments.end());
  // With no limit on its processor time, a pod would otherwise take its node's every core.
  if (trains && !request_.has_threads)
    command.push_back(
        fmt::format("--set=train.threads={}", std::max(request_.cpus / request_.processes, 1)));
  // A group's launcher ends with any of its ranks, and is the quicker to start again in place.
  if (trains && launches_a_group(request_.command))
    command.push_back(fmt::format("--max-restarts={}", std::min(request_.max_restarts, 3)));
  const auto flags_end = std::ssize(command);
  if (!request_.command.empty()) command.emplace_back("--");
  command.insert(command.end(), request_.command.begin(), request_.command.end());

  Json made = pod(role, container, image_, command, true);
  // Istio's sidecar never ends, and neither would the job. Its older releases read the annotation.
  for (const char* part : {"labels", "annotations"})
    made["metadata"][part]["sidecar.istio.io/inject"] = "false";
  Json& spec = made["spec"];
  spec["terminationGracePeriodSeconds"] = kGraceSeconds;
  for (const char* taint : {"node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable"}) {
    spec["tolerations"].push_back({{"key", taint},
                                   {"operator", "Exists"},
                                   {"effect", "NoExecute"},
                                   {"tolerationSeconds", kLostNodeSeconds}});
  }
  add_volume(spec, "config", "/etc/easgd", "configMap", {{"name", request_.name}}, false);
  if (trains) add_volume(spec, "shm", "/dev/shm", "emptyDir", {{"medium", "Memory"}});
  Json& only = spec["containers"][0];
  for (const std::string& word : expanded | std::views::reverse)
    only["command"].insert(only["command"].begin() + flags_end, word);
  only["env"].push_back(
      {{"name", "EASGD_SECRET"},
       {"valueFrom", {{"secretKeyRef", {{"name", secret_}, {"key", "secret"}}}}}});
  only["resources"] = resources(role, trains);
  // Servers that share a node share its link, and workers that do die together.
  if (role == "ps" || role == "worker") {
    spec["affinity"]["podAntiAffinity"]["preferredDuringSchedulingIgnoredDuringExecution"]
        .push_back({{"weight", role == "ps" ? 100 : 10},
                    {"podAffinityTerm",
                     {{"topologyKey", "kubernetes.io/hostname"},
                      {"labelSelector", {{"matchLabels", labels(role)}}}}}});
  }
  return made;
}

std::vector<Pods::Json> Pods::web_service(const std::string& role, const std::string& image,
                                          const std::vector<std::string>& command, int port,
                                          const std::string& health) const {
  Json made = pod(role, role, image, command, false);
  Json& only = made["spec"]["containers"][0];
  only["ports"].push_back({{"name", "http"}, {"containerPort", port}});
  only["readinessProbe"]["httpGet"] = {{"path", health}, {"port", "http"}};
  only["resources"] = resources(role, false);

  Json deployment = object("apps/v1", "Deployment", role);
  deployment["spec"] = {
      {"replicas", 1}, {"selector", {{"matchLabels", labels(role)}}}, {"template", made}};
  Json service = object("v1", "Service", role);
  service["spec"]["selector"] = labels(role);
  service["spec"]["ports"].push_back({{"name", "http"}, {"port", port}, {"targetPort", "http"}});
  return {deployment, service};
}

}  // namespace easgd::cli
