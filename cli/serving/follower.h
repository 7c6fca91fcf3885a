#pragma once

#include "cli/serving/served_model.h"

namespace easgd::cli {

/// Finds the newest model that a path names. That is a file; or a run directory's last checkpoint,
/// and its model once it has ended; or that of the last run, by name, in a folder of runs.
class Follower {
 public:
  /// The registries must outlive it.
  Follower(std::string path, const Registries& registries)
      : path_(std::move(path)), registries_(registries) {}

  /// Null if it is still the one that this last gave. Throws Error.
  std::shared_ptr<const ServedModel> load_if_new();

 private:
  std::string path_;
  const Registries& registries_;
  FileEntry version_;
  std::shared_ptr<const ServedModel> last_;
};

}  // namespace easgd::cli
