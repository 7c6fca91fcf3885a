#pragma once

#include <nlohmann/json.hpp>

#include "cli/manifests/request.h"

namespace easgd::cli {

/// What the objects of one Kubernetes manifest share.
class Pods {
 public:
  using Json = nlohmann::ordered_json;

  static constexpr int kPort = 2222;

  /// Throws InputError.
  Pods(const ManifestRequest& request, const Flags& flags);

  /// The start of an object. With no role, it has the job's own name.
  Json object(const std::string& version, const std::string& kind,
              const std::string& role = "") const;
  Json labels(const std::string& role) const;
  /// The template of a role's pods. `arguments` are further flags of `easgd task`, and so are
  /// `expanded`, in which a kubelet replaces `$(NAME)`.
  Json task(const std::string& role, const std::string& container,
            const std::vector<std::string>& arguments,
            const std::vector<std::string>& expanded) const;
  /// A Deployment and its Service, of a program that only reads the volume.
  std::vector<Json> web_service(const std::string& role, const std::string& image,
                                const std::vector<std::string>& command, int port,
                                const std::string& health) const;

  const std::string& image() const { return image_; }
  const std::string& claim() const { return claim_; }
  const std::string& secret() const { return secret_; }
  const std::string& run_dir() const { return run_dir_; }

 private:
  Json pod(const std::string& role, const std::string& container, const std::string& image,
           const std::vector<std::string>& command, bool writes) const;
  Json resources(const std::string& role, bool trains) const;

  const ManifestRequest& request_;
  std::optional<std::string> namespace_;
  std::string image_;
  std::string claim_;
  std::string secret_;
  std::optional<std::string> environment_;
  std::optional<std::string> service_account_;
  std::string mount_;
  std::string run_dir_;
};

}  // namespace easgd::cli
