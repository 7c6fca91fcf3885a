#pragma once

#include <optional>
#include <string>
#include <vector>

#include "easgd/base/file.h"
#include "easgd/config/flags.h"
#include "easgd/job/job.h"
#include "easgd/storage/run_directory.h"

namespace easgd::cli {

/// Opens a job of `easgd train --listen` to guests. Every call may throw InputError.
class Reception {
 public:
  /// Refuses a job that could not take them, and starts to listen.
  Reception(const Flags& flags, const Job& job);

  /// One for each server.
  const std::vector<Descriptor>& sockets() const { return sockets_; }
  /// As this host's tasks reach them.
  std::vector<Address> servers() const;
  /// The first is the chief, which trains unless it is the only one by `--workers 0`.
  std::vector<Task> local_tasks() const;
  bool chief_trains() const { return workers_ > 0; }

  /// Gives this process and its children a secret, if the job needs one and has none.
  void provide_secret(const RunDirectory& run);
  /// The first server's arguments, for a job with this config. They hold while this lives.
  std::vector<std::string> door_arguments(const std::string& config_file);
  /// What makes another machine a worker.
  std::string line_to_paste() const;

 private:
  Address address_;
  NetworkSettings network_;
  std::vector<std::string> command_;
  int workers_;
  std::vector<Descriptor> sockets_;
  std::optional<std::string> own_secret_;
  std::optional<MemoryFile> invitation_;
};

}  // namespace easgd::cli
