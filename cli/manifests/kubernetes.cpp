#include <fmt/format.h>
#include <yaml-cpp/emitter.h>

#include <algorithm>

#include "cli/manifests/workloads.h"
#include "easgd/base/text.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/document.h"

namespace easgd::cli {
namespace {

using Object = Pods::Json;

/// Kubernetes reads YAML 1.1, to which `on`, `1e3` and `12:30` are not text.
void emit_text(const std::string& text, YAML::Emitter& out) {
  const bool is_block =
      text.ends_with('\n') && std::all_of(text.begin(), text.end(), [](char letter) {
        return letter == '\n' || (letter >= ' ' && letter <= '~');
      });
  if (is_block) {
    out << YAML::Literal << text.substr(0, text.size() - 1);
  } else if (matches(text, "([A-Za-z/]|--)[A-Za-z0-9_./=-]*") &&
             !matches(lower_case(text), "y|n|yes|no|on|off|true|false|null|---")) {
    out << text;
  } else {
    out << YAML::DoubleQuoted << text;
  }
}

void emit_object(const Object& value, YAML::Emitter& out) {
  if (value.is_string()) return emit_text(value.get<std::string>(), out);
  if (value.is_primitive()) return static_cast<void>(out << value.dump());
  if (value.empty()) out << YAML::Flow;
  out << (value.is_object() ? YAML::BeginMap : YAML::BeginSeq);
  for (const auto& item : value.items()) {
    if (value.is_object()) out << YAML::Key << item.key() << YAML::Value;
    emit_object(item.value(), out);
  }
  out << (value.is_object() ? YAML::EndMap : YAML::EndSeq);
}

std::vector<Object> workload_of(const ManifestRequest& request, const Pods& pods,
                                const Flags& flags) {
  const std::string& kind = request.target;
  if (kind == "katib") return katib_objects(request, pods, flags);
  const std::vector<Role> roles = roles_of(request, pods, kind, {"--run-dir=" + pods.run_dir()});
  if (kind == "jobs") return indexed_jobs(request, pods, roles);
  if (kind == "trainjob") return {training_runtime(request, pods, roles), trainjob(request, pods)};
  return std::vector(1,
                     kind == "tfjob" ? tfjob(request, pods, roles) : jobset(request, pods, roles));
}

std::vector<Object> training_objects(const ManifestRequest& request, const Pods& pods,
                                     const Flags& flags) {
  Options config = request.config;
  config::assign(config, "network.secret_file=null");
  if (request.target == "tfjob" ? request.is_scalable : request.target != "katib") {
    config::assign(config,
                   "cluster=" + cluster_json(cluster_of(request, request.target, request.name)));
  }
  // A Job waits up to ten minutes before it replaces a pod that has often failed.
  if (!config.has("network") || !config.section("network").has("timeout_seconds"))
    config::assign(config, "network.timeout_seconds=900");
  const std::string text = config::to_yaml(config.node());
  if (text.size() > 1000000) throw InputError("the config is too long for a ConfigMap");
  std::vector<Object> objects{pods.object("v1", "ConfigMap")};
  objects.back()["data"]["job.yaml"] = text;

  if (!flags.has("claim")) {
    Object& claim = objects.emplace_back(pods.object("v1", "PersistentVolumeClaim"));
    claim["spec"]["accessModes"].push_back("ReadWriteMany");
    claim["spec"]["resources"]["requests"]["storage"] =
        matching(flags, "storage", "[1-9][0-9]{0,6}[MGT]i?", "a size such as 100Gi")
            .value_or("10Gi");
  }
  for (Object& each : workload_of(request, pods, flags)) objects.push_back(std::move(each));
  if (flags.has("tensorboard")) {
    for (Object& each :
         pods.web_service("tensorboard", "tensorflow/tensorflow:2.18.0",
                          {"tensorboard", "--bind_all", "--logdir=" + pods.run_dir()}, 6006, "/"))
      objects.push_back(std::move(each));
  }
  return objects;
}

}  // namespace

std::string kubernetes_manifest(const ManifestRequest& request, const Flags& flags) {
  const Pods pods(request, flags);
  std::string text;
  std::vector<Object> objects;
  if (request.target == "serve") {
    if (!request.command.empty())
      throw InputError("`easgd serve` cannot run a program's own model");
    objects =
        pods.web_service("serve", pods.image(),
                         {"easgd", "serve", pods.run_dir(), "--host=0.0.0.0"}, 8080, "/healthz");
  } else {
    objects = training_objects(request, pods, flags);
    text = fmt::format(
        "# First, once:\n"
        "#   easgd keygen | kubectl create secret generic {} --from-file=secret=/dev/stdin{}\n",
        pods.secret(), flags.has("namespace") ? " -n " + flags.required("namespace") : "");
    if (request.target == "katib") {
      text += fmt::format(
          "#   kubectl label namespace {} katib.kubeflow.org/metrics-collector-injection=enabled\n"
          "# A `restricted` namespace also needs injectSecurityContext: true in Katib's config.\n",
          flags.text("namespace").value_or("YOUR_NAMESPACE"));
    }
    if (!flags.has("claim"))
      text +=
          "# `kubectl delete -f` of this file also deletes the volume claim, and the run with "
          "it.\n";
  }
  for (const Object& object : objects) {
    YAML::Emitter out;
    out.SetOutputCharset(YAML::EscapeNonAscii);
    emit_object(object, out);
    text += fmt::format("---\n{}\n", out.c_str());
  }
  return text;
}

}  // namespace easgd::cli
