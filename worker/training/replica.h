#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "easgd/base/random.h"
#include "worker/training/device_choice.h"
#include "worker/training/row_trade.h"

namespace easgd::worker {

struct ReplicaSpec {
  const Descent* descent = nullptr;  ///< It must outlive the replica.
  std::size_t arena_size = 0;
  bool keeps_center_copy = false;  ///< It does anyway with rho.
  /// Empty if the caller writes the gradients, which needs a device that shares the host's memory.
  std::function<std::unique_ptr<Model>()> make_model;
  std::size_t sample_size = 0;
  int samples_a_step = 0;
  Random seeds{0};
};

/// A worker's weights, gradients and optimizer state, and the step that moves them. A step is
/// `compute_gradients` and then `update`; neither allocates nor drains a device.
///
/// On several devices each takes its part of the batch, and all update with the mean gradient. Only
/// the first trades with the host, and hands on to the others, so their weights stay equal.
class Replica {
 public:
  Replica(ReplicaSpec spec, DeviceGroup group);
  Replica(const Replica&) = delete;
  Replica& operator=(const Replica&) = delete;
  ~Replica();

  /// The schedule's, for the steps from here on.
  void set_rate_factor(double factor) { time_.rate_factor = factor; }
  void compute_gradients(Feed& feed);
  /// In its place, once the caller has written `host_gradients`.
  void begin_step() { ++time_.number; }
  void update(kernels::ElasticPass elastic, std::span<const GradientRows> rows = {});
  /// The elastic pass alone, with no step.
  void pass(kernels::ElasticPass elastic);
  void reset_measures();
  /// The latest that have reached the host; with `wait`, those of every step.
  Measures measures(bool wait);

  /// Host memory, which `fetch_weights` fills and `store_weights` sends. Both block.
  /// Weights that are stored are taken to be the center.
  std::span<float> weights() const { return ranks_.front().weights().host(); }
  void fetch_weights();
  void store_weights();

  /// Host memory. A snapshot arrives in it, and `store_staging` sends back what to apply.
  std::span<float> staging() const { return ranks_.front().staging().host(); }
  bool snapshot_arrived(bool wait);
  /// The arguments are the exchange's; see `RowTrade::upload`.
  void store_staging(std::uint64_t stamp, bool whole);
  /// The squared norm of what an exchange has left there, without the tables.
  double squared_staging() const;
  /// The tables' part of an exchange.
  RowTrade& rows() { return rows_; }
  /// Host memory for exchanges to keep the center in; it may be empty. Applying sends it on.
  std::span<float> center_copy() const {
    return {center_copy_.data(), center_copy_.data() != nullptr ? arena_size_ : 0};
  }

  /// Only on a device that shares the host's memory.
  std::span<float> host_gradients() const { return {gradients_.front(), arena_size_}; }
  std::span<float> host_slot(std::size_t index) const {
    return {state_.front() + index * arena_size_, arena_size_};
  }

  /// One arena for each of `slots()`, end to end. Both block.
  const std::vector<Slot>& slots() const { return descent_->slots(); }
  std::vector<float> fetch_state();
  void store_state(std::span<const float> state, std::int64_t steps);
  void reset_state();
  /// Steps that the optimizer's state has seen.
  std::int64_t steps() const { return time_.number; }

  kernels::Device& device() const { return ranks_.front().device(); }

 private:
  void broadcast(std::span<float* const> arrays, std::size_t count);
  std::span<float* const> shifted(std::span<float* const> arenas, std::size_t offset);
  void take_batch(Feed& feed);
  void sort_uses();
  void hand_out_staging();
  void hand_out_center_copy();
  void send_snapshot();
  void synchronize();

  DeviceGroup group_;
  std::size_t arena_size_;
  const Descent* descent_;
  kernels::Buffer<float> center_copy_;
  std::deque<Rank> ranks_;
  RowTrade rows_;
  // Each rank's array, for the collective.
  std::vector<float*> weights_;
  std::vector<float*> gradients_;
  std::vector<float*> staging_;
  std::vector<float*> state_;
  std::vector<float*> center_copies_;
  std::vector<float*> row_gradients_;
  std::vector<float*> shifted_;
  std::unique_ptr<kernels::Event> staging_event_;
  StepTime time_{.number = 0};
};

}  // namespace easgd::worker
