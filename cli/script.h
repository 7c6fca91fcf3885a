#pragma once

// Jobs whose workers are the user's own program.

#include <map>
#include <string>
#include <vector>

#include "cli/local_job.h"

namespace easgd::cli {

/// Throws InputError if it cannot be found.
void check_program(const std::string& program);

/// Only what the user gave. A default would override what the program itself asks for.
class GivenSettings {
 public:
  /// Before anything has read the config. Throws InputError.
  explicit GivenSettings(Options config);
  /// After the job has, which makes its paths absolute.
  Options resolved();

 private:
  Options config_;
  std::map<std::string, std::string> keys_;
};

struct ScriptJob {
  Job job;
  Options given;
};

/// Throws InputError.
ScriptJob script_job(JobSize size, Options config);

/// What a worker's program is told beside `TF_CONFIG`, as `NAME=VALUE`. `config` is a path or JSON.
std::vector<std::string> script_environment(const Job& job, const std::string& config);

/// Whether it is torchrun, which exits with 1 however its ranks have ended.
bool launches_a_group(const std::vector<std::string>& command);

/// One word of bash. sbatch refuses a script with a carriage return in it.
std::string shell_word(const std::string& text);

/// The file's name for a command such as `python train.py`.
std::string script_name(const std::vector<std::string>& command);

}  // namespace easgd::cli
