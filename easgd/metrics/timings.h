#pragma once

#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "easgd/config/flags.h"

namespace easgd {

/// `others`, with `--repeats` and `--json`.
std::vector<Flag> with_timing_flags(std::vector<Flag> others);

using Figures = std::vector<std::pair<std::string, double>>;

/// Calls `work` a tenth as often again to warm up, then gives `median_ms`, `min_ms` and `max_ms`.
Figures time_repeats(int repeats, const std::function<void()>& work);

/// As `name value` lines, or with `--json` as an object.
void print_figures(const Flags& flags, const Figures& figures);

}  // namespace easgd
