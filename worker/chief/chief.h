#pragma once

#include "easgd/base/random.h"
#include "worker/chief/center_copy.h"
#include "worker/chief/loss_watch.h"
#include "worker/chief/recorder.h"
#include "worker/chief/roll_call.h"

namespace easgd::worker {

/// Opens a job, saves and scores its center as it goes, and closes it. It is a state machine with
/// no socket, thread or clock.
class Chief {
 public:
  /// What it is told beside the turn.
  struct News {
    std::span<const protocol::Status> statuses;  ///< Each shard's last.
    bool whole_job_stops = false;                ///< Its launcher has said so.
    std::string task_failure;                    ///< Why its task must end, if it must.
  };

  /// The first three must outlive it. The generations that it opens are named from `seed`.
  Chief(Training& training, RunStore& store, Recorder& recorder, std::uint64_t seed);

  /// True once `state` is its last word. Throws Error, after which call `fail`.
  bool advance(Turn& turn, const News& news);
  void fail(const std::exception& failure);

  /// Another chief has the run directory, so this one has left without a word.
  bool is_deposed() const { return is_deposed_; }
  /// Whether the reason for its end came from another task.
  bool has_only_heard() const { return has_only_heard_; }
  const protocol::ClientState& state() const { return state_; }
  const Summary& summary() const { return summary_; }
  bool has_other_trainers() const;

 private:
  enum class Stage {
    kAwaitingAdmission,
    kSeekingSurvivors,
    kSeeding,
    kSupervising,
    kStopping,  ///< Is it this task alone, or the whole job?
    kDraining,
    kAwaitingCenter,
    kPulling,
    kScoring,
    kDismissing,
    kAwaitingLeavers,
    kLeft,
  };

  /// What the center is pulled for.
  enum class Purpose {
    kScore,
    kSlots,
    kCheckpoint,
    kLastPass,  ///< Every epoch is done. Workers stay at work until that is saved.
    kLastCheckpoint,
  };

  /// How the shards' center stands to the copy.
  enum class Center { kUnsure, kCurrent, kBehind };

  // In chief.cpp.
  void take_turn(Turn& turn);
  void enter(Turn& turn, Stage stage);
  /// Whether the stage has lasted this long. If not, it asks for a turn by then.
  bool has_lasted(Turn& turn, Duration duration) const;
  void check_store(Turn& turn);
  void raise_alarms(Turn& turn);

  void await_admission(Turn& turn);
  void join(Turn& turn);
  void open(Turn& turn);
  void seed(Turn& turn);
  void begin_supervising(Turn& turn);
  void supervise(Turn& turn);
  /// False if nobody has stepped for too long.
  bool review(Turn& turn);
  /// Why no step is taken.
  std::string awaited(const CenterView& view) const;
  void stop(Turn& turn);
  void begin_draining(Turn& turn);
  void drain(Turn& turn);
  /// Up to the timeout, or a few seconds once this task has been told to stop. False until then.
  bool is_done_waiting(Turn& turn, bool gone, const char* awaited);
  /// Writes the results, and lets the other tasks go.
  void conclude(Turn& turn);

  void order(Turn& turn, protocol::Phase phase);
  void end_with(protocol::Outcome outcome, const std::string& reason);
  /// Takes the outcome and the reason that the shards know of.
  void hear_end(const CenterView& view);
  void observe(bool summarize = true);
  void save_summary();
  void leave(bool closes);

  // In chief_center.cpp.
  /// False while it is giving its copy to a shard that has asked.
  bool refill(Turn& turn);
  /// Compares the copy's frozen weights with the job's.
  void check_frozen(Turn& turn);
  Center judge_center(Turn& turn);
  /// The same for the rows of server tables.
  Center judge_rows(const Turn& turn);
  /// For the generation's start. True once the servers have their rows.
  bool fill_rows(Turn& turn);
  void miss_rows(Turn& turn, const Error& cause);
  /// No live replica is as far on as the copy, so the job starts again from that.
  void reopen(Turn& turn);
  bool may_reopen(const Turn& turn) const;
  bool has_done_its_epochs(const Coverage& coverage, std::uint64_t steps) const;
  void begin_pull(Turn& turn, Purpose purpose);
  void pull(Turn& turn);
  void take_center(Turn& turn);
  void add_checkpoint(Turn& turn);
  void score(Turn& turn);
  void watch_loss(Turn& turn, LossWatch& watch, double loss, const char* kind);
  void end_pull(Turn& turn);

  Training& training_;
  const Job& job_;
  const sync::Algorithm& algorithm_;
  RunStore& store_;
  const RunStore::Start& start_;
  Recorder& recorder_;
  Random generations_;
  News news_;
  protocol::ClientState state_;
  Summary summary_;
  Alarms alarms_;
  std::string announced_alarms_;
  RollCall roll_call_;
  LossWatch scores_{4};
  LossWatch training_losses_;
  Stage stage_ = Stage::kAwaitingAdmission;
  std::optional<Instant> entered_at_;  ///< Its first turn in the stage.
  Deadline deadline_;
  std::optional<Instant> stopping_since_;
  bool closes_ = true;  ///< Unless it was told to stop while the job goes on.
  bool is_deposed_ = false;
  bool has_only_heard_ = false;
  Instant next_store_check_;
  std::uint64_t own_bytes_ = 0;  ///< On the wire, which the shards' totals leave out.

  CenterCopy copy_;
  std::optional<protocol::Operation> refilling_;
  Instant rows_back_at_;  ///< By when the workers will have restored theirs.
  std::optional<std::pair<std::uint64_t, Instant>> lagging_since_;  ///< A center, and since when.
  std::optional<Instant> rows_missed_since_;
  bool refills_rows_ = false;  ///< Before the last score, for a server that has lost them.
  Purpose purpose_ = Purpose::kScore;
  /// What the last failure to add a checkpoint means, if the job is to end without one.
  protocol::Outcome unsaved_outcome_ = protocol::Outcome::kFailed;
  bool added_checkpoint_ = false;
  bool has_last_pass_ = false;  ///< In the copy, and saved.
  bool has_model_ = false;      ///< The copy is the job's result.
  bool saves_soon_ = false;

  std::optional<Instant> saved_at_;  ///< Set on the turn after a save, which takes time.
  std::uint64_t saved_step_ = 0;
  Instant reviewed_at_;
  std::uint64_t reviewed_steps_ = 0;
  std::uint64_t reviewed_done_ = 0;
  std::uint64_t outliers_when_done_ = 0;  ///< When that last changed.
  Instant logged_at_;
  Instant next_summary_;
  Instant next_loss_;
  Duration idle_{};
};

}  // namespace easgd::worker
