#pragma once

#include <atomic>
#include <condition_variable>
#include <mutex>
#include <optional>
#include <thread>

#include "worker/replica.h"
#include "worker/training.h"

namespace easgd::task {

/// The job of a program that has its own model and data. `EASGD_CONFIG`, a launcher's file or
/// JSON, overrides `config`. Throws InputError.
Job embedded_job(Options config, const ClusterSpec& cluster, const std::optional<Task>& task,
                 bool asks_scheduler = true);

/// A server table of such a program, from the JSON of its `dim`, its `optimizer` and the keys that
/// a layer has. Throws InputError.
tables::ServerTable read_server_table(const std::string& name, const std::string& json);

/// Stands in for another framework's optimizer, of which we know only the rate.
class ForeignOptimizer final : public Optimizer {
 public:
  /// Throws InputError if the job would need more of it. `rate` must outlive it.
  ForeignOptimizer(const Job& job, const std::atomic<double>& rate);

  std::optional<double> learning_rate() const override { return rate_; }
  void step(const Step& /*step*/) override {}

 private:
  const std::atomic<double>& rate_;
};

class EmbeddedTraining final : public worker::Training {
 public:
  /// With `samples`, the job deals out the indices of so many.
  EmbeddedTraining(Job job, std::unique_ptr<Optimizer> inner, const VariableRegistry& variables,
                   std::uint64_t samples = 0, std::vector<tables::ServerTable> server_tables = {});

  std::uint64_t samples() const { return samples_; }
  worker::Plan plan(const Manifest& done) override;
  bool has_own_loop() const override { return true; }
  bool has_data() const override { return samples_ > 0; }
  int compute_threads() const override { return threads; }
  Extras extras() const override;
  void set_extras(Extras extras);

  /// The first weights are this replica's, which only the calling thread may read. Null ends that.
  void lend(worker::Replica* replica);
  /// On that thread: reads them for a chief on another, if one waits.
  void serve_first_weights();

  int threads = 1;

 private:
  void initialize(float* arena) override;

  std::uint64_t samples_;
  mutable std::mutex mutex_;
  std::condition_variable served_;
  Extras extras_;
  worker::Replica* replica_ = nullptr;
  std::thread::id lender_;
  std::atomic<float*> wanted_ = nullptr;
};

}  // namespace easgd::task
