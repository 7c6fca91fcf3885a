#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "easgd/sync/transfer.h"

namespace easgd {

/// The config's `elastic` section.
struct ElasticSettings {
  enum class RateRule { kGiven, kPaper, kTensorFlow };

  std::string algorithm_name = "easgd";
  std::map<std::string, double> options;  ///< The algorithm's own, but for those that are `auto`.
  std::string wire = "fp32";
  std::uint64_t communication_period = 10;
  /// Each worker finds its own period, and `communication_period` is only a guess for estimates.
  bool has_auto_period = false;
  std::optional<std::uint64_t> table_period;
  std::optional<std::size_t> fragments;  ///< Unset for `auto`.
  RateRule rate_rule = RateRule::kGiven;
  double given_rate = 0.3;
  std::optional<double> rho = 0;  ///< Unset for TensorFlow's.
  bool overlap = true;
  double weight_limit = 1e12;
  double outlier_ratio = 30;  ///< 0 if no update is an outlier.
  bool sparse = true;
  double row_damping = 0.75;

  const sync::Algorithm& algorithm() const { return sync::algorithms().at(algorithm_name); }
  /// Whether a worker sends its changes, and so keeps a copy of the center to tell them by.
  bool sends_changes() const {
    return algorithm().worker_half(*sync::codecs().at(wire)).sends_changes;
  }
  /// `trainers` is 0 if their number is not known; a rule that needs it then throws InputError.
  double moving_rate(std::size_t trainers) const;
  /// The algorithm's, in the order that it declares them.
  std::array<float, 4> options_at(const sync::RunState& run) const;
  /// Sorts the variables into groups. `tables` are those of which only touched rows are exchanged.
  sync::ParameterGroups groups(const std::vector<Variable>& variables,
                               const std::vector<std::size_t>& tables, std::size_t trainers) const;
  /// "easgd, communication period 10, moving rate 0.3"
  std::string describe(std::size_t trainers, double resolved_rho) const;
  /// Empty unless the settings diverge on a quadratic of curvature 1, under plain gradient steps
  /// at `learning_rate`. A rate of 0 gives the bound that holds for any optimizer.
  std::string stability_warning(std::size_t trainers, double learning_rate,
                                double resolved_rho) const;
};

/// Every algorithm takes every key, so that a sweep can vary the algorithm alone.
ElasticSettings read_elastic(Options options);

}  // namespace easgd
