#pragma once

#include <string>
#include <vector>

#include "easgd/job/job.h"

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

/// Throws InputError for settings that need the number of workers, which `flag` leaves open.
void check_takes_any_workers(const Job& job, const std::string& flag);

/// The `TF_CONFIG` of a task in a job that takes any number of workers.
std::string open_tf_config(const std::vector<Address>& servers, const Task& task,
                           bool has_chief = true);

}  // namespace easgd::cli
