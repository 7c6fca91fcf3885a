#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "worker/recipe.h"
#include "worker/training/device_choice.h"
#include "worker/training/rank.h"

namespace easgd::worker {

/// A worker's weights, gradients and optimizer state, and the step that moves them. A step is
/// `compute_gradients` and then `update`; neither allocates nor drains a device.
///
/// On several devices each takes its part of the batch, and all update with the mean gradient. Only
/// the first trades with the host, and hands on to the others, so their weights stay equal.
class Replica {
 public:
  /// `trainer` is the worker's rank in the cluster.
  Replica(Recipe& recipe, DeviceGroup group, std::size_t trainer);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  void compute_gradients(Batches& batches);
  void update(kernels::ElasticPass elastic);
  /// Subtracts the staging buffer, with no step.
  void apply();
  /// The latest that have reached the host; with `wait`, those of every step.
  Measures measures(bool wait);

  /// Host memory, which `fetch_weights` fills and `store_weights` sends. Both block.
  std::span<float> weights() const { return ranks_.front().weights().host(); }
  void fetch_weights();
  void store_weights();

  /// Host memory. A snapshot arrives in it, and `store_staging` sends back what to apply.
  std::span<float> staging() const { return ranks_.front().staging().host(); }
  bool snapshot_arrived(bool wait);
  void store_staging();

  /// One arena for each of `slots()`, end to end. Both block.
  const std::vector<Slot>& slots() const { return slots_; }
  std::vector<float> fetch_state();
  void store_state(std::span<const float> state, std::int64_t steps);
  /// Steps that the optimizer's state has seen.
  std::int64_t steps() const { return steps_; }

  kernels::Device& device() const { return ranks_.front().device(); }

 private:
  void broadcast(std::span<float* const> arrays, std::size_t count);
  void hand_out_staging();
  void synchronize();

  DeviceGroup group_;
  std::size_t arena_size_;
  std::unique_ptr<Optimizer> optimizer_;
  std::vector<Slot> slots_;
  std::deque<Rank> ranks_;
  // Each rank's array, for the collective.
  std::vector<float*> weights_;
  std::vector<float*> gradients_;
  std::vector<float*> staging_;
  std::vector<float*> state_;
  std::unique_ptr<kernels::Event> staging_event_;
  std::int64_t steps_ = 0;
};

}  // namespace easgd::worker
