#pragma once

#include "easgd/storage/run_directory.h"
#include "worker/training.h"

namespace easgd::worker {

/// Keeps the center that has scored best as a run's `best.safetensors`. The file holds its own
/// score, so the chief, an evaluator and a later start all compete with it.
class BestModel {
 public:
  BestModel(const Training& training, const std::optional<RunDirectory>& run,
            const FolderClaim* claim);

  /// A failure to write is a warning.
  void offer(const Evaluation& score, std::uint64_t steps, const float* center,
             tables::RowClient* rows);

 private:
  /// Nothing if there is no file, or its score is not comparable.
  std::optional<double> stored_score() const;

  std::optional<RunDirectory> run_;
  const FolderClaim* claim_;  ///< The chief's, or null.
  FolderGuest guest_;
  std::string metric_;
  std::vector<Variable> variables_;
  Metadata metadata_;
};

}  // namespace easgd::worker
