#pragma once

#include <functional>
#include <optional>

#include "easgd/storage/run_directory.h"
#include "worker/recipe.h"

#include "worker/training/exchanger.h"

namespace easgd::worker {

/// A worker's life in a job: join, take the center's weights, step as the budget allows, leave.
class Trainer {
 public:
  /// The recipe and the data must outlive it. With a directory it keeps its optimizer state there.
  Trainer(Recipe& recipe, const Dataset& data, const std::optional<RunDirectory>& run);

  /// Returns when the job ends or `should_stop` says so. Throws Error.
  ExitCode run(const std::function<bool()>& should_stop);

 private:
  CenterView take_part(const std::function<bool()>& should_stop);
  CenterView train(const std::function<bool()>& should_stop);
  void report(const CenterView& view, bool last);

  const Job& job_;
  const Layout& layout_;
  std::size_t rank_;
  std::optional<std::string> optimizer_file_;

  Batches batches_;
  Replica replica_;
  ElasticClient client_;  ///< After the replica, whose memory it borrows.
  Exchanger exchanger_;
  protocol::Presence presence_;
  Instant first_step_at_;
};

}  // namespace easgd::worker
