#pragma once

#include <optional>
#include <string>

#include "easgd/base/appended_file.h"
#include "easgd/metrics/event_file.h"
#include "easgd/protocol/messages.h"
#include "easgd/storage/folder_claim.h"
#include "easgd/storage/run_directory.h"

namespace easgd {

/// Adds to a run's `metrics.jsonl` and TensorBoard events. A failure to write is a warning, because
/// it is no reason to stop training.
///
/// Hosts that append to one file on a shared disk overwrite each other. So only the directory's
/// holder appends to `metrics.jsonl`, and other tasks leave their lines in an inbox for it.
class MetricsLog {
 public:
  /// Without a directory it writes nothing. The chief gives its claim, which must outlive this.
  explicit MetricsLog(const std::optional<RunDirectory>& run, const FolderClaim* claim = nullptr);

  /// `kind` is "train" or "eval"; `done` is the whole run's work so far.
  void write(const std::string& kind, const protocol::Work& done, const Scalars& scalars);
  /// The steps of the last training line; 0 if there is none.
  std::uint64_t last_steps() const;
  /// For the chief: appends what is in the inbox.
  void collect();

  /// Does that if nobody holds the directory, as after the job's end.
  static void collect_if_free(const RunDirectory& run);

 private:
  void append(const std::string& line);
  void warn(const std::exception& failure);

  std::optional<RunDirectory> run_;
  const FolderClaim* claim_;
  FolderGuest guest_;
  int moves_ = 0;
  std::unique_ptr<AppendedFile> lines_;
  std::unique_ptr<AppendedFile> events_;
  bool warned_ = false;
};

}  // namespace easgd
