#pragma once

#include "data/data.h"
#include "easgd/worker.h"
#include "worker/native/device_choice.h"
#include "worker/native/native_replica.h"
#include "worker/training.h"

namespace easgd::worker {

/// A training from a config's model, data and optimizer, checked against each other. Making one
/// loads the plug-ins, completes the resolved config, and reads at most the start of a file.
class ConfiguredTraining final : public Training {
 public:
  ConfiguredTraining(Job job, Registries registries);
  ConfiguredTraining(const ConfiguredTraining&) = delete;
  ConfiguredTraining& operator=(const ConfiguredTraining&) = delete;

  const Shape& sample_shape() const { return sample_shape_; }
  /// Where this process's replica runs, and where that of another task of this host would.
  const DeviceChoice& device() const { return device_; }
  /// If a GPU cannot be opened and the config allows it, `device()` becomes the CPU, with a
  /// warning.
  DeviceGroup open_devices();
  DeviceChoice device_of(const Task& task) const;

  std::unique_ptr<Model> make_model();
  /// `trainer` is the worker's rank. The training must outlive what is made from it.
  ReplicaSpec replica_spec(std::size_t trainer);
  RowFeed::Shape row_feed_shape() const;
  /// Looks through the training files for what the config leaves to them. Call it before anything
  /// is trained, scored or saved.
  void survey();
  /// After that, counts the bad rows, and the ids of the first samples for each hashed table. To
  /// `plan`, it surveys first, and counts the ids of server tables too. It does nothing where the
  /// files cannot be read.
  void count_ids(bool to_plan);
  const Data& data() const { return *data_; }
  Data& data() { return *data_; }
  /// The samples for the trainer of this rank.
  std::unique_ptr<Feed> feed(std::size_t rank) const;

  Plan plan(const Manifest& done) override;
  bool has_data() const override { return true; }
  std::string describe_own_data(std::size_t rank) const override {
    return data_->describe_files(rank);
  }
  std::vector<std::string> unread_files() const override { return data_->unread_files(); }
  std::optional<std::array<std::uint64_t, 2>> skipped_rows() const override {
    return count_bad_rows_ ? std::optional(count_bad_rows_()) : std::nullopt;
  }
  Scorer make_scorer() override;
  int compute_threads() const override { return device_.gpus.empty() ? device_.threads : 0; }
  const OptimizerRegistry* optimizers() const override { return &registries_.optimizers; }
  Metadata metadata() const override;

  /// Roughly what one trainer needs for its replica, without the data.
  std::size_t replica_bytes() const { return replica_bytes_; }
  /// The part of that which one batch takes.
  std::size_t activation_bytes() const { return activation_bytes_; }
  /// Refuses a model that would only get this many workers killed for lack of memory.
  void check_memory(std::size_t workers_on_this_host) const;

 private:
  void initialize(float* arena) override;
  std::unique_ptr<Model> declare_model(VariableRegistry& variables);
  /// The name of one that would keep the replica off a GPU, if any.
  std::string host_only_optimizer(const Options& section);
  void read_data(const std::optional<Precedent>& precedent);
  void check_best_metric() const;
  void check_size(const Model& model);

  Registries registries_;
  Options data_options_;
  Options model_options_;
  std::optional<Data> data_;
  std::optional<DataRecord> fresh_data_;  ///< With nothing done.
  bool sees_all_files_ = true;
  std::function<std::array<std::uint64_t, 2>()> count_bad_rows_;
  Shape sample_shape_;
  int classes_ = 0;
  std::string host_only_;  ///< Why it cannot run on a GPU, if so.
  DeviceChoice device_;
  std::size_t replica_bytes_ = 0;
  std::size_t activation_bytes_ = 0;
};

}  // namespace easgd::worker
