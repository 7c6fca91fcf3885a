#pragma once

#include "easgd/storage/table_tensors.h"
#include "worker/server_rows.h"
#include "worker/training.h"

namespace easgd::task {

/// The server tables as a program's own loop uses them: it asks for the rows of some ids, takes
/// them when it needs them, and gives gradients that are pushed after its step. Every call may
/// throw Error.
class EmbeddedRows {
 public:
  struct Fetch {
    worker::ServerRows::Block block;
    std::size_t table = 0;
    std::uint64_t generation = 0;
    bool for_training = false;
  };

  /// The training must outlive it.
  explicit EmbeddedRows(const worker::Training& training) : training_(training) {}

  /// For the task's worker, if there are tables.
  worker::ServerRows* connect(std::uint32_t rank);
  /// From now on rows come from the run's model file.
  /// For a worker that can take no turn, in case the job has gone back to a checkpoint.
  void follow(std::uint64_t generation);
  void end();

  /// `positions` get the place of each use's row among the fetched ones.
  Fetch fetch(std::size_t table, std::span<const std::uint64_t> uses,
              std::span<std::uint32_t> positions, bool for_training);
  /// Whether the rows have come, after waiting a moment if they have not.
  bool await(Fetch& fetch);
  /// For each of some distinct ids: its count of uses, its row as it was fetched, and the gradient.
  void add_gradients(std::size_t table, std::span<const std::uint64_t> ids,
                     const std::int64_t* counts, const float* rows, const float* gradients);
  void end_step(float rate_factor);

 private:
  void begin(Fetch& fetch);

  const worker::Training& training_;
  std::optional<worker::ServerRows> rows_;
  std::optional<ModelRows> model_;
  worker::ServerRows::Block gradients_;
  std::uint64_t steps_ = 0;
};

}  // namespace easgd::task
