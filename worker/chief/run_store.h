#pragma once

#include <deque>

#include "easgd/base/host_arena.h"
#include "easgd/storage/checkpoints.h"
#include "worker/chief/row_keeper.h"
#include "worker/training.h"

namespace easgd::worker {

/// A run in the hands of its chief: where it starts from, and where its center goes.
class RunStore {
 public:
  struct Start {
    std::optional<Manifest> checkpoint;
    bool already_finished = false;       ///< The budget was met, and the results written.
    bool was_left_open = false;          ///< By a chief whose workers may live on.
    std::optional<std::int64_t> pinned;  ///< The first checkpoint that was.
    std::uint64_t term = 0;
    std::uint64_t run_id = 0;
  };

  enum class Standing {
    kHeld,
    kRemade,     ///< It was removed, and has just been made again, empty.
    kDisplaced,  ///< Another job has it. What is saved from now on goes to `place`.
    kDeposed,    ///< Another chief of this job has it.
  };

  virtual ~RunStore() = default;

  const Start& start() const { return start_; }
  // These begin as the checkpoint's, and are what is saved.
  std::span<float> center() const { return center_; }
  const ShardState& shard_state() const { return shard_state_; }
  virtual std::string place() const = 0;
  /// Null without server tables. With them, what saves may also throw RowsUnavailable.
  virtual RowKeeper* rows() { return nullptr; }

  // These throw Error, and those that write throw ClaimLost.
  virtual Standing check() = 0;
  /// Fills `center`, where there was no checkpoint. A second call does nothing.
  virtual void make_first_weights() = 0;
  /// Records the settings, and forgets a summary that is no longer true.
  virtual void begin(std::uint64_t steps_done, std::uint64_t steps_left) = 0;
  /// In its place, for a chief that joins a job under way, whose settings cannot change.
  virtual void rejoin() = 0;
  virtual void mark_open(bool is_open) = 0;
  /// Each added one is then kept, which may push the oldest out, or dropped.
  virtual void add_checkpoint(const Manifest& manifest) = 0;
  virtual void keep_checkpoint() = 0;
  virtual void drop_checkpoint() = 0;
  /// Keeps the newest that has at most these steps for good, and gives its number.
  virtual std::optional<std::int64_t> pin_checkpoint(std::uint64_t most_steps) = 0;
  virtual void save_model() = 0;
  virtual void save_summary(const Summary& summary) = 0;

 protected:
  explicit RunStore(const Training& training, const std::string& spill_folder = {}) {
    const auto make = [&] {
      return arenas_.emplace_back(training.layout().arena_size(), spill_folder).values();
    };
    center_ = make();
    for (const std::string& slot : training.job().settings.elastic.algorithm().slots)
      shard_state_[slot] = make();
  }

  Start start_;
  std::span<float> center_;
  ShardState shard_state_;

 private:
  std::deque<HostArena> arenas_;
};

}  // namespace easgd::worker
