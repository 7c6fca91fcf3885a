#pragma once

#include <optional>
#include <string>
#include <vector>

#include "easgd/config/flags.h"
#include "easgd/options.h"

namespace easgd::cli {

/// What a job description is made from. Names have been checked; all other text needs quoting.
struct ManifestRequest {
  std::string target;
  std::string name;
  /// As it was written, with its paths still relative, less what belongs to one machine. For Slurm,
  /// `--set` is left to the command line, since its paths start elsewhere.
  Options config;
  std::vector<std::string> command;  ///< The user's program, if it is the workers.
  std::string run_dir;
  int servers = 1;
  int workers = 2;
  int cpus = 1;  ///< For each worker, as are `gpus` and `memory`.
  int gpus = 0;
  int processes = 1;  ///< That share a worker's `cpus`.
  std::optional<std::string> memory;
  std::string trial = "tfjob";  ///< The kind of Katib's.
  int max_restarts = 0;         ///< Of each pod.
  bool is_scalable = false;     ///< The number of workers may change while it runs.
  bool has_evaluator = false;
  bool lacks_eval = false;  ///< It is known to have no evaluation data.
  bool chief_trains = false;
  bool has_threads = false;  ///< The config says how many.
  bool has_secret = false;
  /// The memory that a server needs, if the model could be made here.
  std::optional<std::size_t> server_bytes;
};

std::vector<Flag> manifest_flags();
/// Checks the config as far as this machine has its files. Throws InputError.
ManifestRequest read_manifest_request(const Flags& flags);
/// The same check for a variant of its config.
void check_variant(const ManifestRequest& request, Options config);

/// The flag's value, if given. Throws InputError, with `remedy`, unless `pattern` matches it all.
std::optional<std::string> matching(const Flags& flags, const std::string& flag,
                                    const std::string& pattern, const std::string& remedy);

std::string kubernetes_manifest(const ManifestRequest& request, const Flags& flags);
std::string slurm_script(const ManifestRequest& request, const Flags& flags);

}  // namespace easgd::cli
