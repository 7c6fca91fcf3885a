#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "easgd/base/random.h"
#include "worker/native/change_packer.h"
#include "worker/native/device_choice.h"
#include "worker/native/row_feed.h"
#include "worker/native/table_exchange.h"

namespace easgd::worker {

struct ReplicaSpec {
  const OptimizerPipeline* pipeline = nullptr;  ///< It must outlive the replica.
  std::size_t arena_size = 0;
  bool keeps_center_copy = false;  ///< It does anyway with rho.
  /// Empty if the caller writes the gradients, which needs a device that shares the host's memory.
  std::function<std::unique_ptr<Model>()> make_model;
  std::size_t sample_size = 0;
  int samples_a_step = 0;
  Random seeds{0};
  std::size_t table_period = 1;  ///< Of server tables.
  double loss_factor = 1;        ///< Brings a loss back to the units of the labels.
};

/// A worker's weights, gradients and optimizer state, and the step that moves them. Training calls
/// `compute_gradients` and then `step`; neither allocates nor drains a device.
///
/// On several devices each takes its part of the batch, and all update with the mean gradient. Only
/// the first exchanges with the host, and hands on to the others, so their weights stay equal.
class NativeReplica final : public Replica {
 public:
  NativeReplica(ReplicaSpec spec, DeviceGroup group);
  NativeReplica(const NativeReplica&) = delete;
  NativeReplica& operator=(const NativeReplica&) = delete;
  ~NativeReplica() override;

  /// Before the first step, moves the feed's samples to the devices if they have room. Steps must
  /// then use that feed.
  bool keep_data(Feed& feed);
  /// `rate_factor` is the schedule's, which goes to the device with the batch.
  void compute_gradients(Feed& feed, double rate_factor = 1);
  /// With server tables, in its place. The feed must have the batch's rows.
  void compute_gradients(RowFeed& feed, double rate_factor);
  /// Then, after `step`.
  void push_gradients(RowFeed& feed);
  /// In its place, once the caller has written `host_gradients`.
  void begin_step(double rate_factor) { time_ = {time_.number + 1, rate_factor}; }

  void step(const StepPlan& plan, std::span<const GradientRows> rows) override;
  void pass(const StepPlan& plan) override;
  void reset_measures() override;
  Measures measures(bool wait) override;
  StallClock& stall_clock() override { return stall_clock_; }

  const float* offer_packing(const sync::PackedChanges& layout) override;
  Arenas host() const override {
    return {weights(),
            parts_.front().staging().host(),
            {center_copy_.data(), center_copy_.data() != nullptr ? arena_size_ : 0}};
  }
  std::span<float> weights() const { return parts_.front().weights().host(); }
  void fetch_weights() override;
  void store_weights() override;
  bool staging_arrived(sync::GroupSet groups, bool wait) override;
  void store_staging(const sync::Transfer& exchange, bool whole) override;

  void reset_state() override;
  // In optimizer_file.cpp.
  void save_state(const std::string& path) override;
  void restore_state(const std::string& path) override;

  bool owes_rows() const override { return rows_.owes_rows(); }
  std::span<const sync::TableRows> tables() const override { return rows_.tables(); }

  /// Only on a device that shares the host's memory.
  std::span<float> host_gradients() const { return {gradients_.front(), arena_size_}; }
  std::span<float> host_slot(std::size_t index) const {
    return {state_.front() + index * arena_size_, arena_size_};
  }

  /// One arena for each of `slots()`, end to end. Both block.
  const std::vector<Slot>& slots() const { return pipeline_->slots(); }
  std::vector<float> fetch_state();
  void store_state(std::span<const float> state, std::int64_t steps);
  /// Steps that the optimizer's state has seen.
  std::int64_t steps() const { return time_.number; }

  kernels::Device& device() const { return parts_.front().device(); }

 private:
  void broadcast(std::span<float* const> arrays, std::size_t count);
  std::span<float* const> shifted(std::span<float* const> arenas, std::size_t offset);
  void take_batch(Feed& feed);
  void backpropagate();
  void sort_uses();
  template <class Move>
  void carry_out(const StepPlan& plan, const Move& move);
  void hand_out_staging(sync::Fragment fragment);
  void hand_out_center_copy(const float* from);
  void send_snapshot(const StepPlan& plan);
  void synchronize();

  DeviceGroup group_;
  std::size_t arena_size_;
  double loss_factor_;
  const OptimizerPipeline* pipeline_;
  kernels::Buffer<float> center_copy_;
  /// With rho on a GPU, where that arrives while steps still read the one before.
  kernels::Buffer<float> next_center_copy_;
  StallClock stall_clock_;
  std::deque<DeviceReplica> parts_;
  TableExchange rows_;
  std::optional<ChangePacker> packer_;
  // Each part's array, for the collective.
  std::vector<float*> weights_;
  std::vector<float*> gradients_;
  std::vector<float*> staging_;
  std::vector<float*> state_;
  std::vector<float*> center_copies_;
  std::vector<float*> row_gradients_;
  std::vector<float*> shifted_;
  std::unique_ptr<kernels::Event> staging_event_;
  std::unique_ptr<kernels::Event> rows_event_;  ///< Null without tables.
  StepTime time_{.number = 0};
};

}  // namespace easgd::worker
