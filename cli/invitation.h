#pragma once

#include <string>
#include <vector>

#include "easgd/cluster.h"

namespace easgd::cli {

/// What `easgd train --listen` leaves with its first server for `easgd join`.
struct Invitation {
  std::string config;  ///< As JSON, without what belongs to the launcher's host.
  /// Each server's port, less the first's. A guest may know the first by another number.
  std::vector<int> port_offsets;
  bool is_script = false;
  bool chief_trains = true;

  std::string to_text() const;
  /// Throws InputError.
  static Invitation parse(const std::string& text);
};

/// The `TF_CONFIG` of a task in a job that has a chief and takes any number of workers.
std::string open_tf_config(const std::vector<Address>& servers, const Task& task);

}  // namespace easgd::cli
