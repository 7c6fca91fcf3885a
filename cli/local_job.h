#pragma once

#include <vector>

#include "easgd/config/job.h"

namespace easgd::cli {

/// `others`, with `--ps` and `--workers`.
std::vector<Flag> with_size_flags(std::vector<Flag> others);

/// The job as its first worker would see it on this host, with placeholder ports. Its size is that
/// of `--ps` and `--workers`, or else of the `described` cluster, or else 1 server and 2 workers.
Job local_job(const Flags& flags, Options config, const ClusterSpec& described);

}  // namespace easgd::cli
