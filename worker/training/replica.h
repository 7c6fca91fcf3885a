#pragma once

#include <memory>
#include <span>
#include <vector>

#include "easgd/model.h"
#include "easgd/optimizers/fused_optimizer.h"
#include "kernels/buffer.h"
#include "worker/data/batches.h"

namespace easgd::worker {

struct ReplicaShape {
  std::size_t arena_size = 0;
  std::size_t sample_size = 0;
  int batch_size = 0;
  std::uint64_t seed = 0;  ///< For dropout.
};

/// A worker's weights, gradients and optimizer state on a device, and the step that moves them.
/// A step is `compute_gradients` and then `update`; neither allocates or drains the device.
class Replica {
 public:
  /// The model's score over the first `samples` samples.
  struct RunningScore {
    Score score;
    std::uint64_t samples = 0;
  };

  /// The device must outlive the replica.
  Replica(kernels::Device& device, std::unique_ptr<Model> model,
          std::unique_ptr<Optimizer> optimizer, const ReplicaShape& shape);

  void compute_gradients(Batches& batches);
  void update(kernels::ElasticPass elastic);
  /// The elastic part of an update alone.
  void apply(kernels::ElasticPass elastic);

  /// The latest score that has reached the host; with `wait`, that of every step.
  const RunningScore& score(bool wait);

  /// Host memory, which `fetch_weights` fills and `store_weights` sends. Both block.
  std::span<float> weights() const { return weights_.host(); }
  void fetch_weights();
  void store_weights();

  /// Host memory. A snapshot arrives in it, and `store_staging` sends back what to apply.
  std::span<float> staging() const { return staging_.host(); }
  bool snapshot_arrived(bool wait);
  void store_staging();

  /// One arena for each of `slots()`, end to end. Both block.
  const std::vector<Slot>& slots() const { return slots_; }
  std::vector<float> fetch_state();
  void store_state(std::span<const float> state, std::int64_t steps);
  /// Steps that the optimizer's state has seen.
  std::int64_t steps() const { return steps_; }

 private:
  /// All that changes from step to step, in one block so that one copy uploads it.
  class Input {
   public:
    struct Scalars {
      std::uint64_t random_key;
      float rate;
    };
    struct View {
      Scalars* scalars;
      std::int32_t* labels;
      float* samples;
    };

    Input(kernels::Device& device, const ReplicaShape& shape);
    View host() const { return view(block.host().data()); }
    View device() const { return view(block.device()); }

    std::size_t samples_offset;
    kernels::Mirror<std::byte> block;
    std::unique_ptr<kernels::Event> uploaded;
    std::unique_ptr<kernels::Event> consumed;

   private:
    View view(std::byte* start) const;
  };

  void run_update(kernels::Update update, kernels::ElasticPass elastic);

  kernels::Device* device_;
  ReplicaShape shape_;
  std::unique_ptr<Model> model_;
  std::unique_ptr<Optimizer> optimizer_;
  const FusedOptimizer* fused_;
  std::vector<Slot> slots_;
  std::int64_t steps_ = 0;
  std::uint64_t samples_ = 0;

  kernels::Mirror<float> weights_;
  kernels::Buffer<float> gradients_;
  kernels::Buffer<float> state_;
  std::vector<std::span<float>> state_spans_;
  kernels::Mirror<float> staging_;
  std::unique_ptr<kernels::Event> staging_event_;
  /// A ring, so that the host fills one while the device works on others.
  std::vector<Input> inputs_;

  kernels::Mirror<Score> device_score_;
  std::unique_ptr<kernels::Event> score_event_;
  std::uint64_t samples_requested_ = 0;
  RunningScore score_;
};

}  // namespace easgd::worker
