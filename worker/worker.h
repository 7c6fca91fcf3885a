#pragma once

#include <functional>
#include <optional>

#include "worker/exchanger.h"
#include "worker/server_rows.h"
#include "worker/training.h"

namespace easgd::worker {

/// A trainer's life in a job, as a state machine with no socket, thread or clock. It joins, steps
/// on the data that it has leased, refills restarted shards, starts again from the center when its
/// replica diverges or is refused, and stays as a backup of the center until the last checkpoint.
///
/// A call that gives false or nothing is repeated on a later turn. Any may throw Error.
class Worker {
 public:
  struct Hooks {
    SampleQueue* samples = nullptr;  ///< Null if the program has its own.
    /// Gives nothing while there is no place for it. It may be empty.
    std::function<std::optional<std::string>()> optimizer_file;
    std::function<ExchangeSchedule::ProcessorTimes()> processor_times;
    std::span<const Interval> share;  ///< This process's, if the worker has several.
    std::uint32_t processes = 1;
    std::function<void(const ExchangeReport&)> on_exchange;
    ServerRows* rows = nullptr;  ///< Null without server tables.
  };

  /// The training and the replica must outlive it.
  Worker(const Training& training, Replica& replica, Hooks hooks);

  /// True once it may step, has no more steps to take, has read the center, or has left.
  bool advance(Turn& turn);
  bool may_step() const { return may_step_; }
  /// The learning-rate schedule's, for that step.
  double rate_factor() const { return rate_factor_; }
  /// The share of the run's budget that all workers have done; 0 without one.
  double progress() const { return progress_; }
  /// Once the step's gradients are on their way.
  std::optional<StepPlan> plan_step(Turn& turn);
  /// Once the replica has carried the plan out.
  bool end_step(Turn& turn);

  /// Has `advance` ask shard 0 once for the data of so many steps, if it has less.
  void look_ahead(std::uint64_t steps);
  /// Has `advance` first copy the center into an arena, waiting for every shard.
  void read_center(float* arena) { wanted_center_ = arena; }
  /// Has `advance` exchange a last time, and leave. With `take_center` the replica is then the last
  /// center, if the job has ended in order.
  void finish(Turn& turn, bool take_center);
  /// Makes `state` a last word.
  void fail(const std::exception& failure);

  const protocol::ClientState& state() const { return state_; }
  bool has_left() const { return stage_ == Stage::kLeft; }
  /// Once it has left: how the job ended, or nothing if that went on.
  std::optional<protocol::Outcome> outcome() const { return outcome_; }
  std::optional<std::string> optimizer_file() const {
    return hooks_.optimizer_file ? hooks_.optimizer_file() : std::nullopt;
  }
  bool has_stepped() const { return state_.work.steps > steps_at_join_; }
  std::uint64_t period() const { return exchanger_.period(); }

 private:
  /// Steps without diverging after which earlier retries are forgotten.
  static constexpr std::uint64_t kHealthySteps = 500;
  static constexpr const char* kWholeCenter = "every server to hold its part of the center";

  enum class Stage {
    kFindingJob,
    kAwaitingAdmission,
    kAwaitingCenter,
    kTakingFrozen,
    kAdoptingCenter,
    kEnteringRounds,
    kTraining,
    kDelivering,  ///< It has no more data for now.
    kOutOfSteps,
    kStopping,  ///< Is it this task alone, or the whole job?
    kSettling,
    kBackingUp,
    kSettlingAgain,  ///< Its last exchange left out a shard that is now back.
    kTakingCenter,
    kLeft,
  };

  void enter(Turn& turn, Stage stage);
  /// Refills shards meanwhile.
  void wait(Turn& turn, const char* awaited);
  bool refill(Turn& turn);
  bool go_on_reading(Turn& turn);

  void find_job(Turn& turn);
  void await_center(Turn& turn);
  void adopt_center(Turn& turn);
  void take_frozen(Turn& turn);
  void complete_join(Turn& turn);
  void enter_rounds(Turn& turn);
  void train(Turn& turn);
  /// Keeps the lease in step with the exchanges, and shard 0 with the lease.
  void tend_lease(Turn& turn, bool is_urgent = false);
  void take_data(const CenterView& view);
  bool awaits_data_ahead(Turn& turn);
  void await_data(Turn& turn);
  std::uint64_t samples_behind() const;
  void follow_schedule(const CenterView& view);
  void report(Turn& turn, bool wait);
  void count_exchanges(const CenterView& view);
  void save_state();
  /// Whether the replica must start again from the center, and whether that is for diverging.
  bool is_unsound() const {
    return has_diverged() || exchanger_.objection() != protocol::Objection::kNone;
  }
  bool has_diverged() const {
    return loss_is_not_finite_ || exchanger_.objection() == protocol::Objection::kUnbound;
  }
  void send_back(Turn& turn);
  void give_up(Turn& turn);

  void stop(Turn& turn);
  /// Settles, and waits for a shard that this left out, since the saved center would lack the
  /// steps.
  bool deliver_last_steps(Turn& turn);
  void settle(Turn& turn);
  void stand_by(Turn& turn);
  void back_up(Turn& turn);
  void leave(Turn& turn);

  const Training& training_;
  const Job& job_;
  Replica& replica_;
  Hooks hooks_;
  Exchanger exchanger_;
  DataLease lease_;
  protocol::ClientState state_;
  Stage stage_ = Stage::kFindingJob;
  Instant entered_at_;
  Deadline deadline_;
  bool joined_ = false;
  bool has_first_state_ = false;
  bool may_step_ = false;
  double rate_factor_ = 1;
  double progress_ = 0;
  float* wanted_center_ = nullptr;
  bool is_reading_ = false;
  std::uint64_t frozen_hash_ = 0;
  std::uint64_t steps_ahead_ = 0;  ///< That the program is reading.
  bool looks_ahead_ = false;
  std::optional<Instant> asked_at_;

  /// What `state_.work` would be if the replica's and the exchanger's counters were 0.
  protocol::Work base_;
  protocol::Work counted_;  ///< The client's bytes that it has.
  std::uint64_t steps_at_join_ = 0;
  Instant first_step_at_;
  std::optional<Instant> saved_at_;
  std::uint64_t saved_step_ = 0;
  std::uint32_t sharers_ = 1;
  std::uint64_t job_step_ = 0;

  bool loss_is_not_finite_ = false;
  int retries_ = 0;               ///< Reseeds with no healthy stretch between them.
  std::uint64_t adopted_at_ = 0;  ///< The step.
  /// It diverged with no healthy stretch behind it, and has not stepped since.
  bool owes_retry_ = false;
  Duration rest_{};  ///< After an outlier, so that others take its data over.
  Instant rests_until_;
  Instant next_warning_;

  bool awaits_shard_ = false;
  bool takes_center_ = false;
  bool leaves_alone_ = false;
  std::uint64_t others_steps_ = 0;  ///< When it last saw the job get on.
  std::optional<Instant> stopping_since_;
  std::optional<protocol::Outcome> outcome_;
};

}  // namespace easgd::worker
