#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/sweeping/outcome.h"

namespace easgd::cli {

/// A whole config for `easgd train`, but for its seed.
struct Variant {
  std::string name;  ///< For files, and so for TensorBoard.
  std::string tuned_value;
  std::string config_text;
  std::map<std::string, std::string> settings;  ///< Resolved, with `workers` and `ps`.
  std::map<std::string, std::string> defaults;  ///< Those that stand at theirs.
  std::optional<double> moving_rate;
  std::string emulated_link;
  bool outnumbers_cores = false;

  std::string value_of(const std::string& key) const {
    return settings.contains(key) ? settings.at(key) : "";
  }
};

struct SweepRun {
  const Variant* variant = nullptr;
  std::int64_t seed = 0;
  RunOutcome outcome;

  std::string name() const { return variant->name + ",seed=" + std::to_string(seed); }
};

/// A point of the grid, or a baseline.
struct Setting {
  std::vector<std::string> values;  ///< By varied key; empty where a baseline has none.
  bool is_baseline = false;
  std::string label;
  std::vector<Variant> variants;  ///< One for each tuned value, or one.
  std::vector<SweepRun> trials;   ///< Of the tuned values.
  std::vector<SweepRun> runs;     ///< Of the chosen variant; none until that is known.
};

struct Sweep {
  SweepSpec spec;
  std::vector<std::int64_t> seeds;
  std::vector<Setting> settings;
};

/// Resolves every config, so that a mistake in any shows before the first run. Throws InputError.
Sweep lay_out_sweep(const SweepSpec& spec);

/// A config's settings in the form of `Variant::settings`.
std::map<std::string, std::string> settings_of(const Options& config, bool only_defaults = false);

}  // namespace easgd::cli
