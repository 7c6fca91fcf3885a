#pragma once

#include <optional>
#include <string>

#include "easgd/metrics/event_file.h"
#include "easgd/protocol/messages.h"
#include "easgd/storage/run_directory.h"

namespace easgd {

/// Appends to a run's `metrics.jsonl` and TensorBoard events. A failure to write is a warning,
/// because it is no reason to stop training.
class MetricsLog {
 public:
  /// Without a directory it writes nothing.
  explicit MetricsLog(const std::optional<RunDirectory>& run);

  /// `kind` is "train" or "eval"; `done` is the whole run's work so far.
  void write(const std::string& kind, const protocol::Work& done, const Scalars& scalars);

 private:
  std::string lines_path_;
  std::string events_path_;
  bool warned_ = false;
};

}  // namespace easgd
