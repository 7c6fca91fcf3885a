#pragma once

#include <optional>

#include "easgd/client/elastic_client.h"
#include "easgd/metrics/metrics_log.h"
#include "easgd/metrics/progress.h"
#include "easgd/metrics/summary.h"
#include "kernels/device.h"
#include "worker/chief/run_store.h"

namespace easgd::worker {

/// Opens a job, saves and scores its center as it goes, and closes it.
class Chief {
 public:
  /// The recipe must outlive it. Throws InputError.
  Chief(Recipe& recipe, const RunDirectory& run, bool accept_changes);

  /// May run on another thread than the constructor. Throws Error.
  ExitCode run();

 private:
  /// False if the job that the servers hold has already been closed.
  bool open();
  void supervise();
  void drain();
  void save(bool last);
  /// False if its loss is not finite.
  bool evaluate_center();
  void order(protocol::Phase phase);
  void end_with(protocol::Outcome outcome, const std::string& reason);
  void observe();
  void close();

  const Job& job_;
  const Layout& layout_;
  std::optional<Dataset> eval_data_;
  RunStore store_;
  MetricsLog metrics_;
  int threads_;
  std::unique_ptr<kernels::Device> device_;
  std::unique_ptr<Model> model_;
  std::vector<float*> center_;
  ElasticClient client_;  ///< After the store, whose memory it borrows.
  protocol::Presence presence_;
  Progress progress_;
  Summary summary_;
};

}  // namespace easgd::worker
