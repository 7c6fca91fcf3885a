#pragma once

#include <vector>

#include "easgd/storage/checkpoints.h"
#include "easgd/storage/run_directory.h"
#include "worker/recipe.h"

namespace easgd::worker {

/// A run directory in the hands of its chief: where the run starts from, and where its center goes.
class RunStore {
 public:
  /// Claims the directory, and reads the last checkpoint or else makes the first weights. It
  /// refuses changed training settings unless `accept_changes`. Throws InputError.
  RunStore(Recipe& recipe, RunDirectory directory, bool accept_changes);

  const RunDirectory& directory() const { return directory_; }
  /// What the checkpoint had done.
  const protocol::Work& earlier() const { return earlier_; }
  std::uint64_t steps_left() const { return steps_left_; }
  /// Whether the budget was met, and the results written, before this start.
  bool already_finished() const { return already_finished_; }
  /// An arena, which starts out as the weights to seed the shards with.
  std::vector<float>& center() { return center_; }

  // These throw Error.
  /// Writes the resolved config, and removes a summary that is no longer true.
  void begin() const;
  /// In its place, for a chief that joins a job under way, whose settings cannot change.
  void rejoin() const;
  void save_checkpoint(const protocol::Work& done) const;
  void save_model() const;

 private:
  RunDirectory directory_;
  Descriptor lock_;
  Checkpoints checkpoints_;
  std::vector<Variable> variables_;
  std::size_t keep_;
  std::string config_text_;
  std::map<std::string, std::string> settings_;
  Metadata metadata_;
  std::vector<float> center_;
  protocol::Work earlier_;
  std::uint64_t steps_left_ = 0;
  bool already_finished_ = false;
};

}  // namespace easgd::worker
