#pragma once

#include <vector>

#include "easgd/metrics/metrics_log.h"
#include "easgd/metrics/progress.h"
#include "worker/chief/best_model.h"

namespace easgd::worker {

/// Scores centers, and tells how a job goes to the log, the run's metrics, Katib and Prometheus.
class Recorder {
 public:
  /// The training must outlive it, and so must the chief's claim. If it `may_lack_data`, trouble
  /// with the evaluation data only ends the scoring. Throws InputError.
  Recorder(Training& training, const std::optional<RunDirectory>& run,
           const FolderClaim* claim = nullptr, bool may_lack_data = false);

  /// Call it with each of shard 0's statuses. With `summarize`, it writes the training figures.
  void observe(const protocol::Status& status, bool summarize);
  /// For a job under way, whose restarted shard 0 may not have heard of its very last steps.
  void rejoin() { summarized_steps_ = metrics_.last_steps(); }
  /// For a job that goes back to a checkpoint.
  void reopen() { summarized_steps_ = 0; }
  const Progress& progress() const { return progress_; }

  /// For a model with server tables. It must outlive every score, which may then throw
  /// RowsUnavailable.
  void read_rows_from(tables::RowClient& rows) { rows_ = &rows; }
  bool can_score() const { return static_cast<bool>(scorer_); }
  /// Whether the `metrics` section asks for a score, when the run has done `steps`.
  bool is_score_due(std::uint64_t steps, Instant now);
  /// Counts the intervals from here.
  void pass_score(std::uint64_t steps);
  /// Scores the center as of the last status. With `metrics.eval_later` it may instead keep a copy
  /// for `catch_up`, and give nothing.
  std::optional<Evaluation> score(std::span<const float> center, bool may_wait);
  /// Records scores that were made elsewhere.
  void publish(const protocol::Work& done, const Scalars& scores);
  /// Scores the copies. Once the process is told to stop, it does so for a few seconds at most.
  void catch_up();

 private:
  struct Copy {
    protocol::Work done;
    std::vector<float> center;
  };

  std::optional<Evaluation> score_now(const protocol::Work& done, const float* center);
  std::uint64_t steps_between_scores() const;
  /// Runs `use`, which reads the evaluation data.
  void with_data(const std::function<void()>& use);

  const OptimizerPipeline& pipeline_;
  MetricsSettings settings_;
  bool prints_;
  bool leads_;
  bool may_lack_data_;
  Scorer scorer_;
  tables::RowClient* rows_ = nullptr;
  MetricsLog metrics_;
  BestModel best_;
  Progress progress_;
  std::uint64_t summarized_steps_ = 0;
  std::optional<Instant> scored_at_;  ///< Set when it is next asked, since scoring takes time.
  std::uint64_t scored_steps_ = 0;
  std::vector<Copy> copies_;
};

}  // namespace easgd::worker
