#pragma once

#include <cstdint>
#include <optional>

#include "easgd/base/time.h"
#include "easgd/cluster.h"
#include "easgd/options.h"

namespace easgd {

/// The config's `metrics` section.
struct MetricsSettings {
  struct Trace {
    std::uint64_t from_step = 0;
    std::uint64_t steps = 0;
  };

  Duration summary_interval = std::chrono::seconds(1);
  // The center is scored at each checkpoint, and by whichever of these is set.
  std::optional<Duration> eval_interval;
  std::optional<std::uint64_t> eval_steps;
  std::optional<std::uint64_t> eval_points;  ///< Spread evenly over the budget.
  bool eval_later = false;
  std::optional<bool> print;  ///< Unset for `auto`.
  bool prints_time = false;
  std::optional<Address> prometheus;
  std::optional<Trace> trace;
};

MetricsSettings read_metrics(Options options);

}  // namespace easgd
