#pragma once

#include "easgd/base/file.h"
#include "easgd/error.h"
#include "ps/shard.h"

namespace easgd::ps {

/// Serves one shard on a listening socket until its job ends or the process is told to stop. It
/// fills in the options' epoch and memory limit.
ExitCode serve(ShardOptions options, Descriptor socket);

}  // namespace easgd::ps
