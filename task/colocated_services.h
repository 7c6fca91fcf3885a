#pragma once

#include <atomic>
#include <condition_variable>
#include <future>
#include <mutex>
#include <optional>
#include <stop_token>

#include "easgd/job/end_watch.h"
#include "easgd/metrics/gauges.h"
#include "ps/shard.h"
#include "worker/chief/chief_shell.h"

namespace easgd::task {

/// What a task does beside training, each on a thread of its own so that it stalls no step: holding
/// a shard, where there is no `ps` job, and being the chief or standing by to take its place.
/// Destroying it abandons them.
class ColocatedServices {
 public:
  /// Starts them. A chief with no run directory makes one after `fresh_name`, if that is given. The
  /// training must outlive this. Throws Error.
  ColocatedServices(worker::Training& training, EndWatch end_watch,
                    const std::optional<std::string>& fresh_name);

  const std::optional<RunDirectory>& run() const { return run_; }
  /// Whether the cluster makes this task the chief.
  bool is_chief() const { return is_chief_; }
  /// For the task's worker or evaluator, which this must outlive.
  worker::TaskHooks hooks();

  /// Runs the rest of the task's work, waits for the services, and gives the task's exit code. A
  /// failure of the work does not cut them short, since the job may depend on them. Throws Error.
  ExitCode finish(const std::function<ExitCode()>& work);
  /// For a task that must end at once: its chief, if it has one, first saves the center.
  void save_and_stop(const std::string& reason);

  // After `finish`.
  /// Null unless the task has ended as its job's own chief.
  const float* center();
  /// Whether the job finished without this task, which has learnt that from the run directory.
  bool was_outrun() const { return was_outrun_; }

 private:
  /// Stops the threads, also when the constructor throws, before their futures wait for them.
  struct Abandon {
    std::stop_source source;
    ~Abandon() { source.request_stop(); }
  };

  /// Nothing unless the task ends as the chief, or had no other work.
  std::optional<ExitCode> lead(const std::stop_token& abandoned);
  /// Until it has made a chief, or there is no more need to.
  std::optional<ExitCode> stand_by(const std::stop_token& abandoned);
  void take_over(std::uint64_t term);
  void end_work();

  worker::Training& training_;
  gauges::Endpoint endpoint_;
  std::optional<RunDirectory> run_;
  EndWatch end_watch_;
  bool is_chief_ = false;
  bool may_take_over_;
  std::optional<worker::ChiefShell> chief_;
  std::atomic<bool> must_stop_{false};
  std::atomic<bool> was_outrun_{false};
  std::stop_source work_ended_;

  std::mutex mutex_;
  std::condition_variable_any changed_;
  CenterView view_{.reachable = false};  ///< Of the task's client, if it has one.
  std::string failure_;
  bool has_work_ended_ = false;

  std::future<ps::Shard::End> serving_;
  std::future<std::optional<ExitCode>> leading_;
  Abandon abandon_;
};

}  // namespace easgd::task
