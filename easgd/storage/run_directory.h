#pragma once

#include <string>

#include "easgd/base/object_store.h"
#include "easgd/storage/folder_claim.h"

namespace easgd {

/// The names of a run's files.
class RunDirectory {
 public:
  /// It may be a store's URL. Throws InputError for any other.
  explicit RunDirectory(const std::string& path) : path_(is_url(path) ? checked_url(path) : path) {}

  /// Makes a new folder under `runs/`, named after the config and the time.
  static RunDirectory make_fresh(const std::string& config_path);

  /// Makes the folders, and keeps other chiefs out for as long as the result lives. Throws
  /// InputError.
  std::unique_ptr<FolderClaim> claim(const FolderClaim::Holder& self, Duration lease) const;

  const std::string& path() const { return path_; }
  std::string config_file() const { return path_ + "/config.yaml"; }
  /// What a launcher tells a program of the user's.
  std::string launch_file() const { return path_ + "/launch.yaml"; }
  std::string summary_file() const { return path_ + "/summary.json"; }
  std::string model_file() const { return path_ + "/model.safetensors"; }
  std::string best_file() const { return path_ + "/best.safetensors"; }
  std::string metrics_file() const { return path_ + "/metrics.jsonl"; }
  /// Lines on their way to the metrics file.
  std::string inbox() const { return path_ + "/.inbox"; }
  std::string servers_file() const { return path_ + "/servers.json"; }
  /// Of a job with guests, if the user gave none.
  std::string secret_file() const { return path_ + "/job.secret"; }
  std::string checkpoints() const { return path_ + "/checkpoints"; }
  std::string log_file(const std::string& task) const { return path_ + "/logs/" + task + ".log"; }
  std::string trace_file(const std::string& task) const {
    return path_ + "/traces/" + task + ".json";
  }
  std::string optimizer_folder() const { return path_ + "/optimizer"; }
  std::string optimizer_file(const std::string& task) const {
    return optimizer_folder() + "/" + task + ".safetensors";
  }

 private:
  std::string path_;
};

}  // namespace easgd
