#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/local_job.h"
#include "easgd/config/node.h"

namespace easgd::cli {

/// A config key, or `workers` or `ps`, and its values as `--set` takes them.
struct Axis {
  std::string key;
  std::vector<std::string> values;
  config::Origin origin;
};

struct Goal {
  std::string metric;
  double value = 0;
};

/// What the user has asked of a sweep, by flags and in a sweep file.
struct SweepSpec {
  std::string config;       ///< Its path.
  std::vector<Axis> fixed;  ///< Each with one value.
  std::vector<Axis> varied;
  std::optional<Axis> tuned;
  std::optional<Axis> given_seeds;
  int seeds = 1;
  std::optional<Goal> target;
  JobSize size;
  bool baseline = true;
  int parallel = 1;
  std::vector<std::string> command;  ///< The user's own program, if any.
};

/// `KEY=A,B,C`, or under `--set` one value. Throws InputError.
Axis axis_from_flag(const std::string& flag, const std::string& text);

std::vector<Flag> sweep_flags();

/// Throws InputError.
SweepSpec read_sweep(const Flags& flags);

/// "communication_period", unless another axis ends in the same word.
std::string short_key(const SweepSpec& spec, const std::string& key);

}  // namespace easgd::cli
