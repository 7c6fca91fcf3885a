#pragma once

#include <vector>

#include "easgd/config/flags.h"
#include "worker/native/configured_training.h"

namespace easgd::cli {

/// `others`, with `--ps` and `--workers`.
std::vector<Flag> with_size_flags(std::vector<Flag> others);

struct JobSize {
  std::optional<int> servers;
  std::optional<int> workers;
};

JobSize size_from_flags(const Flags& flags);

/// The job as its first worker would see it on this host, with placeholder ports. What `size`
/// leaves open is that of the `described` cluster, or else 1 server and 2 workers.
Job local_job(JobSize size, Options config, const ClusterSpec& described);

/// Unknown when it depends on data that is not on this machine.
std::optional<std::uint64_t> budget_of(worker::Training& training);
/// The training's own, and that of too few exchanges.
std::vector<std::string> warnings_of(worker::Training& training);

/// Finds here, once, what would otherwise stop every child with the same message.
void check_before_launch(worker::ConfiguredTraining& training);

}  // namespace easgd::cli
