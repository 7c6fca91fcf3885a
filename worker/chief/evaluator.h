#pragma once

#include "easgd/metrics/metrics_log.h"
#include "worker/plan.h"

namespace easgd::worker {

/// An `evaluator` task: it scores the center at the checkpoints' interval, in the chief's place,
/// and once more at the end. Throws Error.
ExitCode run_evaluator(Plan& plan, const std::optional<RunDirectory>& run);

/// Logs a score of the center, and records it.
void announce_score(const Evaluation& score, const protocol::Work& done, MetricsLog& metrics);

}  // namespace easgd::worker
