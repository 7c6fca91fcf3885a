#pragma once

#include <array>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "data/feed.h"
#include "easgd/optimizers/pipeline.h"
#include "kernels/buffer.h"
#include "models/device_model.h"
#include "worker/replica.h"

namespace easgd::worker {

struct DeviceShare {
  std::size_t arena_size = 0;
  std::size_t sample_size = 0;
  int batch_size = 0;      ///< This part's part of a batch.
  std::uint64_t seed = 0;  ///< For dropout.
  std::size_t index = 0;
  std::size_t parts = 1;
  std::size_t table_period = 1;  ///< Steps that share their rows of server tables.
};

/// A replica's part on one device: its memory, and the work that a step enqueues there.
class DeviceReplica {
 public:
  /// Only the first part of a replica has weights and staging on the host as well. The device and
  /// the pipeline must outlive it. Without a model, the caller writes the gradients.
  DeviceReplica(kernels::Device& device, std::unique_ptr<Model> model,
                const OptimizerPipeline& pipeline, const DeviceShare& shape, bool first);
  DeviceReplica(const DeviceReplica&) = delete;
  DeviceReplica& operator=(const DeviceReplica&) = delete;

  /// Before the first step. Batches are then picked from it.
  void draw_from(std::unique_ptr<kernels::SampleStore> store) { store_ = std::move(store); }
  /// Whether the device may run out of work while the next batch is taken and uploaded.
  bool may_wait_for(Feed& feed) const;
  /// It waits only if the device is still busy with the step three before this one.
  void take_batch(Feed& feed, const StepTime& time);
  /// The model's tables. Before `upload_batch`, the caller fills each one's uses from the ids
  /// of all parts, end to end.
  const std::vector<Lookup>& lookups() const { return lookups_; }
  std::span<std::uint32_t> host_ids(std::size_t table) {
    return ids_in(input().block.host().data(), table);
  }
  std::span<kernels::RowUse> host_uses(std::size_t table) {
    return uses_in(input().block.host().data(), table);
  }
  /// For a server table the caller fills the ids too, and gives the rows that they number. The
  /// device must be done with the last step's.
  void take_rows(std::size_t table, std::span<const float> rows);
  void upload_batch();
  void await_step() { input().consumed->wait(); }
  /// Waits for the step, after which `host_gradients` has its gradients of server tables.
  void fetch_gradients();
  const float* host_gradients(std::size_t table) const {
    return row_gradients_->host().data() + ends_[table].values;
  }
  void compute_gradients();
  void measure_norm();
  void update(const StepTime& time, kernels::ElasticPass elastic,
              std::span<const GradientRows> rows);
  void pass(kernels::ElasticPass elastic, sync::Fragment fragment = {}) {
    pipeline_->pass(*device_, memory_, elastic, fragment);
  }
  void reset_measures();
  /// The latest that have reached the host; with `wait`, those of every step.
  const Measures& measures(bool wait);

  kernels::Device& device() const { return *device_; }
  const kernels::Mirror<float>& weights() const { return weights_; }
  const kernels::Mirror<float>& staging() const { return staging_; }
  float* gradients() const { return gradients_.data(); }
  /// Those of all tables, with a row for each use.
  std::span<float> row_gradients() const { return {row_gradients_->device(), ends_.back().values}; }
  /// Null without rho.
  float* center_copy() const { return center_copy_.data(); }
  /// One arena for each of the optimizer's slots, end to end.
  float* state() const { return state_.data(); }

 private:
  /// All that changes from step to step, in one block so that one copy uploads it.
  struct Input {
    struct Scalars {
      std::uint64_t random_key;
      OptimizerPipeline::AllRates rates;
    };
    struct View {
      Scalars* scalars;
      std::int32_t* labels;
      kernels::Pick* picks;
      float* samples;
    };

    kernels::Mirror<std::byte> block;
    std::unique_ptr<kernels::Event> uploaded;
    std::unique_ptr<kernels::Event> consumed;
    std::vector<LookupMemory> lookups;
    std::vector<GradientRows> rows;
    std::function<void()> backpropagate;
    std::array<std::function<void()>, 4> updates;  ///< One for each `ElasticPass`.
  };

  /// Where a table's share ends, and the next one's begins.
  struct TableEnd {
    std::size_t ids = 0;  ///< Of this part.
    std::size_t values = 0;
  };

  void add_input();
  std::size_t ids_offset() const;
  std::span<std::uint32_t> ids_in(std::byte* block, std::size_t table) const;
  std::span<kernels::RowUse> uses_in(std::byte* block, std::size_t table) const;
  std::size_t picks_offset() const;
  std::size_t samples_offset() const;
  Input::View view_of(std::byte* block) const;

  Input& input() { return inputs_[turn_ % inputs_.size()]; }

  kernels::Device* device_;
  DeviceShare shape_;
  std::unique_ptr<Model> model_;
  DeviceModel* device_model_;  ///< The same, if it is one.
  std::unique_ptr<kernels::SampleStore> store_;
  std::vector<Lookup> lookups_;
  std::vector<TableEnd> ends_{{}};
  const OptimizerPipeline* pipeline_;
  std::size_t turn_ = 0;

  kernels::Mirror<float> weights_;
  kernels::Mirror<float> staging_;
  kernels::Buffer<float> gradients_;
  std::optional<kernels::Mirror<float>> row_gradients_;
  std::vector<kernels::Mirror<float>> server_rows_;  ///< By lookup.
  std::unique_ptr<kernels::Event> gradients_arrived_;
  kernels::Buffer<float> state_;
  kernels::Buffer<float> center_copy_;
  kernels::Buffer<double> squared_norm_;
  std::vector<std::span<float>> slots_;
  PipelineMemory memory_;
  /// A ring, so that the host fills one while the device works on others.
  std::vector<Input> inputs_;

  kernels::Mirror<Measures> sums_;  ///< The device adds to its sums, and leaves the counts at 0.
  std::unique_ptr<kernels::Event> sums_arrived_;
  Measures enqueued_;
  Measures requested_;
  Measures arrived_;
};

}  // namespace easgd::worker
