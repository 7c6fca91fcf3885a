#pragma once

#include "easgd/storage/run_directory.h"
#include "worker/followers.h"
#include "worker/step_watch.h"
#include "worker/worker.h"

namespace easgd::worker {

/// Gives a `Worker` sockets and a clock, around a loop that someone else runs:
///
///     while (worker.running()) {
///       replica.compute_gradients(..., worker.rate_factor());
///       replica.step(worker.plan_step(), ...);
///       worker.end_step();
///     }
///     worker.finish();
///
/// Every call may wait, and may throw Error, after which call `fail`.
class WorkerShell {
 public:
  /// What the loop brings. Any of it may be left out.
  struct Loop {
    SampleQueue* samples = nullptr;
    FollowerChannel* followers = nullptr;
    std::span<const Share> shares;  ///< With followers: of each process.
    std::function<void(const ExchangeReport&)> on_exchange;
    /// Is called after turns at which the replica's weights may be read.
    std::function<void()> between_turns;
    ServerRows* rows = nullptr;
  };

  /// All that it is given must outlive it. With a directory it keeps optimizer state there.
  WorkerShell(const Training& training, Replica& replica, const std::optional<RunDirectory>& run,
              const TaskHooks& host, const Loop& loop);

  /// False once it will take no more steps.
  bool running();
  double rate_factor() const { return worker_.rate_factor(); }
  double progress() const { return worker_.progress(); }
  StepPlan plan_step();
  void end_step();
  ExitCode finish(bool take_center = false);
  void fail(const std::exception& failure);

  void look_ahead(std::uint64_t steps) { worker_.look_ahead(steps); }
  void read_center(float* arena);
  /// Shard 0's latest.
  protocol::Status status() const { return client_->statuses().front(); }
  /// Nothing while there is no place for it.
  std::optional<std::string> optimizer_file() const { return worker_.optimizer_file(); }
  std::uint64_t frozen_hash() const { return worker_.state().frozen_hash; }
  const protocol::Work& work() const { return worker_.state().work; }

 private:
  /// Gives the machine turns until it is done. All but the first count as stall.
  template <class Machine>
  void run(const Machine& machine);

  Replica& replica_;
  std::function<bool()> should_stop_;
  std::function<void()> between_turns_;
  std::optional<Followers> followers_;
  StepWatch watch_;
  Worker worker_;
  std::unique_ptr<ElasticClient> client_;  ///< After the worker, whose memory it borrows.
};

}  // namespace easgd::worker
