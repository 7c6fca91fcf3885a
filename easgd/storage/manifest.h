#pragma once

#include <map>
#include <optional>
#include <string>
#include <vector>

#include "easgd/protocol/messages.h"

namespace easgd {

/// Which of a run's data its center has learnt from.
struct DataRecord {
  DataCut cut;
  std::uint64_t fingerprint = 0;  ///< Of the files.
  Coverage coverage;
  // From before the data was cut in this way.
  std::uint64_t earlier_passes = 0;
  std::uint64_t earlier_samples = 0;
  std::uint64_t earlier_steps = 0;  ///< Those of budgets that were met on other files.
  std::uint64_t content = 0;        ///< A hash of some of the files' bytes; 0 if unknown.

  /// Whether their positions are the same samples.
  bool has_cut_of(const DataRecord& other) const {
    DataCut theirs = other.cut;
    theirs.epochs = cut.epochs;
    return cut == theirs && fingerprint == other.fingerprint;
  }
};

/// What a checkpoint records beside the center.
struct Manifest {
  protocol::Work work;  ///< Steps, samples, exchanges, wire bytes and seconds of the whole run.
  std::map<std::string, std::string> settings;  ///< Those that shape training, by dotted key.
  std::optional<DataRecord> data;               ///< Formats 1 and 2 have none.
  double first_loss = 0;                        ///< Of the run's first weights; 0 if unknown.
  std::vector<std::string> slots;               ///< Of the shard state that it holds.
  /// Names the file of its frozen weights. With 0, the center's file has any that there are.
  std::uint64_t frozen_hash = 0;
  /// Of its server tables, oldest first. They lie beside the checkpoints, which share them.
  std::vector<std::string> row_files;
  /// How far their steps are ahead of the run's, since they came from an earlier run.
  std::uint64_t row_step_offset = 0;
};

/// The text of a `manifest.json`, in the earliest of the formats 4, 5 and 6 that can hold it.
std::string manifest_text(const Manifest& manifest);
/// Of any format so far. Throws InputError if it is damaged, and LaterFormat.
Manifest read_manifest(const std::string& path);

}  // namespace easgd
