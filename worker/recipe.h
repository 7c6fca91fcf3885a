#pragma once

#include <memory>
#include <optional>

#include "easgd/client/shard_link.h"
#include "easgd/config/job.h"
#include "easgd/protocol/messages.h"
#include "easgd/variables/layout.h"
#include "easgd/worker.h"
#include "worker/data/source.h"
#include "worker/training/device_choice.h"

namespace easgd::worker {

/// What a job trains: the config's model, data and optimizer, checked against each other. Making
/// one completes the resolved config and reads at most a file's header. It belongs to one thread,
/// and every failure is an InputError.
class Recipe {
 public:
  /// The registries must outlive it.
  Recipe(Job job, const Registries& registries);

  const Job& job() const { return job_; }
  const Layout& layout() const { return *layout_; }
  const Shape& sample_shape() const { return sample_shape_; }
  double moving_rate() const;
  /// Where this process's replica runs, and where that of another task of this host would.
  const DeviceChoice& device() const { return device_; }
  DeviceChoice device_of(const Task& task) const;

  /// For this task's client of the given rank.
  LinkOptions link_options(std::uint32_t rank) const;

  std::unique_ptr<Model> make_model();
  std::unique_ptr<Optimizer> make_optimizer();
  bool has_eval() const { return data_->has_eval(); }
  Dataset load(Split split);

  /// Steps that all trainers together have yet to take, after `done`.
  std::uint64_t steps_left(const protocol::Work& done);
  /// Roughly what one trainer needs for its replica, without the data.
  std::size_t replica_bytes() const { return replica_bytes_; }
  /// Refuses a model that would only get this many workers killed for lack of memory.
  void check_memory(std::size_t workers_on_this_host) const;

 private:
  std::unique_ptr<Model> declare_model(VariableRegistry& variables);
  void check_classes();

  Job job_;
  const Registries* registries_;
  Options data_options_;
  Options model_options_;
  std::unique_ptr<DataSource> data_;
  Shape sample_shape_;
  int classes_ = 0;
  bool host_only_ = false;
  DeviceChoice device_;
  std::optional<Layout> layout_;
  std::size_t replica_bytes_ = 0;
};

}  // namespace easgd::worker
