#pragma once

#include <set>
#include <string>
#include <vector>

#include "cli/sweeping/grid.h"

namespace easgd::cli {

/// One figure over a setting's finished runs.
struct Spread {
  std::size_t count = 0;
  double mean = 0;
  double deviation = 0;
};

Spread spread_of(const Setting& setting, const std::string& figure);

/// What a sweep's runs add up to, in sentences.
struct Findings {
  std::string metric;        ///< By which quality is judged.
  std::optional<Goal> goal;  ///< The user's target, or one that about half of the settings reach.
  const Setting* recommended = nullptr;
  std::vector<std::string> verdict;
  std::vector<std::string> cautions;
};

/// Also gives each run its cost of reaching the goal.
Findings judge_sweep(Sweep& sweep);

std::set<double> moving_rates(const Sweep& sweep);
/// What every setting but the baselines has in common, the moving rate first.
std::vector<std::string> held_fixed(const Sweep& sweep);

/// The target's, or else accuracy where there is one.
std::string quality_metric(const SweepSpec& spec, const Numbers& figures);
bool is_better(const std::string& figure, double one, double other);
/// "87.12%", "3.4 s", "1.2 GiB"
std::string format_figure(const std::string& figure, double value);
std::string format_spread(const std::string& figure, const Spread& spread);

}  // namespace easgd::cli
