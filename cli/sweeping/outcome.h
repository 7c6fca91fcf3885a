#pragma once

#include <map>
#include <string>
#include <vector>

#include "cli/sweeping/spec.h"
#include "easgd/storage/run_directory.h"

namespace easgd::cli {

/// Named numbers. One that is absent reads as NaN.
class Numbers : public std::map<std::string, double> {
 public:
  double of(const std::string& name) const;
};

/// What a run's directory tells of it.
struct RunOutcome {
  enum class State { kPending, kInterrupted, kFailed, kDiverged, kFinished };

  State state = State::kPending;
  std::string reason;
  Numbers figures;
  std::vector<Numbers> scores;     ///< Of the center, with when and at what cost, in order.
  std::vector<Numbers> summaries;  ///< Of training.

  const char* state_name() const;
  /// Whether running it again would tell nothing new.
  bool is_settled() const { return state >= State::kDiverged; }
  /// Adds `seconds_to_target`, `samples_to_target` and `bytes_to_target`, if it got there.
  void aim_at(const Goal& goal);
};

/// What is missing or damaged is left out.
RunOutcome read_outcome(const RunDirectory& run);

/// Whether more is better.
inline bool rises(const std::string& metric) { return metric == "accuracy" || metric == "auc"; }

}  // namespace easgd::cli
