#pragma once

#include "easgd/client/turn.h"
#include "worker/delivery_log.h"
#include "worker/freshness.h"
#include "worker/period_tuner.h"
#include "worker/replica.h"
#include "worker/round_clock.h"

namespace easgd::worker {

/// One exchange of all the weights.
struct ExchangeReport {
  std::uint64_t number = 0;  ///< From 1, in this process, as are the steps.
  std::uint64_t step = 0;    ///< Of its last snapshot.
  std::uint64_t bytes = 0;
  double seconds = 0;
  double distance = 0;       ///< From the replica to the center; NaN if a shard was left out.
  double stall_seconds = 0;  ///< Since the one before.
};

/// When and how a worker exchanges.
struct ExchangeSchedule {
  struct ProcessorTimes {
    Duration own{};
    Duration background{};
  };

  sync::ParameterGroups groups;
  bool overlap = true;
  bool in_rounds = false;  ///< That wait for every worker.
  bool is_clocked = false;
  int samples_a_step = 1;
  /// An overlapped result is applied just before the next snapshot, however early it arrives.
  bool fixed_delay = false;
  Duration patience = std::chrono::seconds(300);  ///< For the others in a round.
  int compute_threads = 0;  ///< That share the host's processors with the exchanges.
  /// What the steps' thread and the client's have taken so far.
  std::function<ProcessorTimes()> processor_times = [] { return ProcessorTimes{}; };
  /// The options of clocked rounds.
  std::function<std::array<float, 4>(const sync::RunState&)> options_at;
  std::span<const Interval> share;  ///< This process's; empty for all.
  std::function<void(const ExchangeReport&)> on_exchange;
};

/// Plans a replica's exchanges and sees them through. It has no socket, thread or clock. A call
/// that gives false or nothing is waiting for the servers, and is repeated on a later turn.
///
/// With overlap an exchange runs behind the steps. The first step to find its result on the device
/// subtracts that from the weights as they are then. A fixed period is kept: a step that is due
/// waits for the last exchange. In clocked rounds no step waits, and fragments take turns.
class Exchanger {
 public:
  /// The replica and the layout must outlive this, and this the transfers that it starts.
  Exchanger(Replica& replica, const Layout& layout, ExchangeSchedule schedule);
  Exchanger(const Exchanger&) = delete;
  Exchanger& operator=(const Exchanger&) = delete;

  /// The replica must carry the plan out before any other call.
  std::optional<StepPlan> plan_step(Turn& turn);
  bool end_step(Turn& turn);
  /// Completes what is under way, and exchanges once more if steps were taken since.
  bool settle(Turn& turn);
  /// Once settled, exchanges again whatever the center that is there now may lack. Settle again to
  /// complete it.
  void repeat_last_exchange(const CenterView& view);
  Delivery delivery() const { return deliveries_.delivery(steps_); }
  std::uint64_t steps() const { return steps_; }
  Freshness& freshness() { return freshness_; }

  /// Asks for a state transfer, which runs once no exchange does. A seed and a restore give the
  /// replica to the shards that ask. A pull fills `arena`, or without one makes the replica a copy
  /// of the center, and forgets what was under way.
  void begin_state_transfer(Turn& turn, protocol::Operation operation, float* arena = nullptr);
  /// Likewise, to lend or pull the replica's frozen weights.
  void begin_frozen_transfer(Turn& turn, protocol::Operation operation);
  /// True if none is left. A pull that was not whole has left its destination unfit for use.
  bool finish_state_transfer(Turn& turn);
  /// Begins a restore if a restarted shard wants this replica's rows.
  bool restore_rows(Turn& turn);
  static constexpr std::size_t kStateChannel = 0;

  /// Says that the time since the last exchange was not all spent on steps.
  void note_pause() { mark_.reset(); }
  /// About how many steps the run has done, which keeps the stamps of rows level with checkpoints.
  void set_job_step(std::uint64_t step) { job_step_ = step; }
  void set_run_state(const sync::RunState& run) { run_ = run; }
  /// Takes only this share of each fixed period's steps, but at least one.
  void shorten_periods(double share) { period_share_ = share; }
  /// Joins the rounds at the next that is open, and gives its number.
  std::uint64_t enter_rounds(const CenterView& view) {
    return round_ = std::max({round_, view.round, std::uint64_t{1}});
  }

  std::uint64_t round() const { return round_; }
  const ExchangeSchedule& schedule() const { return schedule_; }
  /// Why a shard has refused the weights since they were adopted, if one has.
  protocol::Objection objection() const { return objection_; }
  /// The weights'.
  std::uint64_t period() const;
  /// Its exchanges of the weights, and their distances to the center at some of those.
  const protocol::Work& counts() const { return counts_; }

 private:
  enum class Stage { kIdle, kFetching, kExchanging, kStoring, kReadyToApply };

  /// Groups with one period, which travel in one transfer.
  struct Lane {
    std::size_t channel;
    sync::Group first;
    sync::Transfer transfer;
    std::span<DeliveryLog::Track> tracks;  ///< One for each fragment.
    std::span<DeliveryLog::Track> sent;    ///< Those of its last snapshot.
    std::size_t next_fragment = 0;
    Stage stage = Stage::kIdle;
    std::uint64_t snapshot_step = 0;
    Instant launched_at;
    std::uint64_t launched_center = 0;
    std::uint64_t launched_job_step = 0;
    bool owes_last = false;  ///< A clocked round may have left something to a last exchange.

    bool is_quiet() const { return stage == Stage::kIdle || stage == Stage::kReadyToApply; }
  };

  /// The clocks at a snapshot.
  struct Mark {
    std::uint64_t steps = 0;
    Instant time;
    ExchangeSchedule::ProcessorTimes taken;
  };

  std::uint64_t period_of(const Lane& lane) const;
  bool is_clocked(const Lane& lane) const { return clock_ && lane.first == sync::kWeights; }
  bool is_due(const Lane& lane, Instant now);
  static void plan_apply(Lane& lane, StepPlan& plan);
  void plan_snapshot(Lane& lane, StepPlan& plan, std::uint64_t step, sync::Fragment fragment);
  /// The next fragment's, by the coming step.
  void plan_turn(Lane& lane, StepPlan& plan, Instant now);
  /// Of all fragments, with no step.
  void plan_last(Lane& lane, StepPlan& plan);
  void launch(Turn& turn, Lane& lane, bool wait);
  void receive(Turn& turn, Lane& lane);
  /// Takes an exchange as far as it has got. With `needed`, it gives whether that is far enough.
  bool advance(Turn& turn, Lane& lane, bool needed);
  bool collect(Turn& turn);
  bool complete(Turn& turn);
  void adapt(Turn& turn);
  void mention_stretch(Turn& turn);
  /// NaN if it is not measured.
  double measure_distance(Instant now);
  void report(const Turn& turn, const Lane& lane, double distance);

  Replica* replica_;
  const Layout* layout_;
  ExchangeSchedule schedule_;
  std::optional<sync::PackedChanges> packed_;  ///< Unset unless the replica packs.
  std::vector<Lane> lanes_;
  std::optional<sync::Transfer> state_transfer_;
  bool state_transfer_runs_ = false;
  std::uint64_t state_transfer_center_ = 0;
  int last_exchanges_ = 0;  ///< That `settle` has begun.
  Deadline round_deadline_;
  std::uint64_t steps_ = 0;
  std::uint64_t round_ = 0;
  std::uint64_t base_round_ = 0;
  std::uint64_t job_step_ = 0;
  double period_share_ = 1;
  protocol::Objection objection_ = protocol::Objection::kNone;
  /// With a fixed delay, a reply is not heeded until it is needed.
  protocol::Objection unheeded_ = protocol::Objection::kNone;
  DeliveryLog deliveries_;
  Freshness freshness_;
  protocol::Work counts_;
  Instant began_at_;         ///< When the first fragment was last sent.
  protocol::Work reported_;  ///< The totals at the last report.
  Instant next_distance_;
  float usual_gap_ = 0;

  std::optional<RoundClock> clock_;
  sync::RunState run_;
  PeriodTuner tuner_;
  std::optional<Duration> last_took_;  ///< Unset if a shard was left out.
  std::optional<Mark> mark_;
  std::uint64_t logged_period_ = 0;
  Instant next_log_;
};

}  // namespace easgd::worker
