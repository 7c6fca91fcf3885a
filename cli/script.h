#pragma once

// Jobs whose workers are the user's own program.

#include <string>
#include <vector>

#include "cli/local_job.h"

namespace easgd::cli {

/// Throws InputError if it cannot be found.
void check_program(const std::string& program);

struct ScriptJob {
  Job job;
  /// Only what the user gave, with its paths made absolute. A default here would override what the
  /// program itself asks for.
  Options given;
};

/// Throws InputError.
ScriptJob script_job(JobSize size, Options config);

/// The file's name for a command such as `python train.py`.
std::string script_name(const std::vector<std::string>& command);

}  // namespace easgd::cli
