#pragma once

#include <optional>
#include <span>

#include "task/colocated_services.h"
#include "task/embedded_rows.h"
#include "task/embedded_training.h"
#include "task/leased_samples.h"
#include "worker/worker_shell.h"

namespace easgd::task {

/// Makes a loop that someone else runs one task of a job. Every call may throw Error.
class EmbeddedWorker {
 public:
  /// All must outlive it. It adds the loop's `samples` and `between_turns` itself.
  EmbeddedWorker(EmbeddedTraining& training, worker::Replica& replica,
                 worker::WorkerShell::Loop loop = {});
  EmbeddedWorker(const EmbeddedWorker&) = delete;
  EmbeddedWorker& operator=(const EmbeddedWorker&) = delete;
  ~EmbeddedWorker() { abandon(Error("it was destroyed", ExitCode::kTerminated)); }

  /// Whether to take another step. In a task that does not train, it does that task's work first.
  bool running();
  bool may_step() const { return may_step_; }
  double rate_factor() const { return worker_->rate_factor(); }
  double progress() const { return worker_ ? worker_->progress() : 1; }
  void step(std::span<const GradientRows> rows);
  /// Has `running` ask for the samples of so many steps.
  void look_ahead(std::uint64_t steps);
  std::optional<std::string> optimizer_file() const {
    return worker_ ? worker_->optimizer_file() : std::nullopt;
  }
  EmbeddedRows& rows() { return rows_; }
  /// With `may_turn`, the worker goes on meanwhile as in `running`, and may change the replica.
  void await_rows(EmbeddedRows::Fetch& fetch, bool may_turn);
  const LeasedSamples& lease() const { return lease_; }
  /// The replica then holds the last center.
  ExitCode finish();
  /// Leaves the job at once, and says why. A chief first saves the center.
  void abandon(const Error& cause);

  void pull_center(float* arena);
  /// Records the program's own scores of the center that it last pulled, or else of the present
  /// one. Only the first trainer's are kept, so that every task may run the same code.
  void report(const Scalars& scores);

  protocol::Work own_work() const { return worker_ ? worker_->work() : last_work_; }
  /// Of all trainers, as far as this one has heard.
  protocol::Work job_work();
  bool is_chief() const { return leads_; }

 private:
  void start();
  /// Of a job that has finished.
  void load_model();
  void check_frozen();
  void amend_summary() const;
  /// Lets the job know of a failure before the caller does.
  template <class Call>
  auto told(const Call& call);

  EmbeddedTraining& training_;
  worker::Replica& replica_;
  worker::WorkerShell::Loop loop_;
  LeasedSamples lease_;
  EmbeddedRows rows_;
  std::optional<ColocatedServices> services_;
  std::optional<worker::WorkerShell> worker_;
  std::optional<worker::Recorder> recorder_;
  std::optional<RunDirectory> run_;
  std::optional<FolderGuest> guest_;
  Progress progress_;
  std::optional<protocol::Work> pulled_at_;
  Scalars last_scores_;
  protocol::Work last_work_;  ///< The worker's, when it went.
  bool started_ = false;
  bool leads_;
  bool may_step_ = false;
  std::optional<ExitCode> code_;
};

}  // namespace easgd::task
