#pragma once

#include <string>
#include <vector>

#include "cli/sweeping/findings.h"

namespace easgd::cli {

/// Its first row is the header.
using TextTable = std::vector<std::vector<std::string>>;

/// A row for each setting, in the sweep's order.
TextTable settings_table(const Sweep& sweep, const Findings& findings);
/// Each setting's final score for each tuned value. Empty if nothing was tuned.
TextTable tuning_table(const Sweep& sweep, const Findings& findings);

std::vector<std::string> aligned_lines(const TextTable& table);

/// A row for each run of the grid; or else for each baseline and each trial of a tuned value.
std::string runs_csv(const Sweep& sweep, bool of_the_grid);

}  // namespace easgd::cli
