#include "worker/recipe.h"

#include <fmt/core.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/optimizers/built_in.h"
#include "easgd/optimizers/fused_optimizer.h"
#include "worker/models/device_model.h"
#include "worker/models/layer_model.h"

namespace easgd {

Registries Registries::built_in() {
  Registries registries;
  register_built_in_optimizers(registries.optimizers);
  registries.models.add("layers", worker::make_layer_model);
  return registries;
}

namespace worker {
namespace {

/// Kernels index activations with 32 bits.
constexpr double kMaxActivations = 0x1p31;

/// Ignores a last side of 1, so that grey images may be written either way.
bool same_samples(Shape a, Shape b) {
  for (Shape* shape : {&a, &b}) {
    if (shape->size() == 3 && shape->back() == 1) shape->pop_back();
  }
  return a == b;
}

}  // namespace

Recipe::Recipe(Job job, const Registries& registries)
    : job_(std::move(job)),
      registries_(&registries),
      data_options_(job_.config.required_section("data")),
      model_options_(job_.config.required_section("model")),
      data_(make_data_source(data_options_)) {
  data_options_.has("class_names");
  data_options_.reject_unknown();
  const auto optimizer = make_optimizer();
  const std::size_t slots = optimizer->slots().size();

  if (!model_options_.has("input")) {
    config::assign(job_.config, "model.input=" + format_shape(data_->outline().sample_shape));
  }
  sample_shape_ = model_options_.integers("input", Range::at_least(1));
  double row = 1;
  for (const std::int64_t side : sample_shape_) row *= static_cast<double>(side);
  if (sample_shape_.empty() || row > kMaxActivations / 2) {
    model_options_.fail("input", "give the sides of one sample, of at most 2^30 values in all");
  }

  const auto model = make_model();
  job_.config.reject_unknown();
  const auto* on_device = dynamic_cast<const DeviceModel*>(model.get());
  host_only_ =
      on_device == nullptr || dynamic_cast<const FusedOptimizer*>(optimizer.get()) == nullptr;
  device_ = device_of(job_.task);
  VariableRegistry variables(device_.spec);
  declare_model(variables);
  classes_ = model->classes();
  check_classes();
  if (variables.variables().empty()) model_options_.fail("", "the model declares no variables");
  layout_.emplace(variables, job_.settings.placement.policy, job_.roles.servers.size());

  const TrainSettings& train = job_.settings.train;
  Options train_options = job_.config.section("train");
  if (!train.epochs && !train.steps) {
    train_options.fail("", "say how long to train, with `epochs` or `steps`");
  }
  if (on_device != nullptr) {
    row += static_cast<double>(on_device->activations_per_row());
  }
  const double activations = row * train.samples_a_step();
  if (activations >= kMaxActivations) {
    train_options.fail("batch_size", fmt::format("needs over 2^31 activations; make it at most {}",
                                                 std::floor(train.batch_size *
                                                            (kMaxActivations - 1) / activations)));
  }
  // Weights, gradients, the staging buffer and the optimizer's slots.
  replica_bytes_ =
      ((3 + slots) * layout_->arena_size() + static_cast<std::size_t>(activations)) * sizeof(float);
}

DeviceChoice Recipe::device_of(const Task& task) const {
  Job as_task = job_;
  as_task.task = task;
  return choose_device(as_task, host_only_);
}

double Recipe::moving_rate() const {
  return job_.settings.elastic.moving_rate(job_.roles.trainers.size());
}

LinkOptions Recipe::link_options(std::uint32_t rank) const {
  // The budget is dealt out in steps, so they must be of one size. Periods and optimizers may
  // differ.
  std::string shared = std::to_string(job_.settings.train.samples_a_step());
  for (const auto& [key, value] : config::flatten(model_options_.node()))
    shared += fmt::format("\n{}={}", key, value);
  return {.sender = {rank, fresh_id()},
          .trainers = static_cast<std::uint32_t>(job_.roles.trainers.size()),
          .device = device_.spec.to_string(),
          .settings_hash = XXH64(shared.data(), shared.size(), 0),
          .timeout = job_.settings.network.timeout};
}

std::unique_ptr<Model> Recipe::declare_model(VariableRegistry& variables) {
  const std::string type = model_options_.choice("type", registries_->models.names(), "layers");
  return registries_->models.at(type)(model_options_, sample_shape_, variables);
}

std::unique_ptr<Model> Recipe::make_model() {
  VariableRegistry variables;
  return declare_model(variables);
}

std::unique_ptr<Optimizer> Recipe::make_optimizer() {
  Options options = job_.config.required_section("optimizer");
  const std::string name = options.choice("name", registries_->optimizers.names());
  return registries_->optimizers.at(name)(options);
}

void Recipe::check_classes() {
  if (!data_options_.has("class_names")) return;
  const std::size_t names = data_options_.texts("class_names").size();
  if (names != static_cast<std::size_t>(classes_)) {
    data_options_.fail("class_names",
                       fmt::format("has {} names, but the model has {} outputs; make "
                                   "the last layer's units match",
                                   names, classes_));
  }
}

Dataset Recipe::load(Split split) {
  Dataset data = data_->load(split);
  if (!same_samples(data.sample_shape, sample_shape_)) {
    data_options_.fail(
        split == Split::kTrain ? "train" : "eval",
        fmt::format("its samples are {}, but the model takes {}; name matching data, "
                    "or correct model.input",
                    format_shape(data.sample_shape), format_shape(sample_shape_)));
  }
  data.check_labels(classes_);
  return data;
}

void Recipe::check_memory(std::size_t workers_on_this_host) const {
  const auto needed =
      static_cast<double>(replica_bytes_) * static_cast<double>(workers_on_this_host);
  const auto memory = static_cast<double>(physical_memory_bytes());
  if (needed <= memory || !device_.gpus.empty()) return;  // A GPU reports its own lack.
  model_options_.fail(
      "", fmt::format("needs {} on this machine ({} a worker), which has {}; make the "
                      "model or the batch smaller",
                      format_bytes(needed), format_bytes(static_cast<double>(replica_bytes_)),
                      format_bytes(memory)));
}

std::uint64_t Recipe::steps_left(const protocol::Work& done) {
  const TrainSettings& train = job_.settings.train;
  double left = 0x1p62;
  if (train.steps) left = static_cast<double>(*train.steps) - static_cast<double>(done.steps);
  if (train.epochs) {
    const double samples =
        std::round(*train.epochs * static_cast<double>(data_->outline().samples));
    left = std::min(
        left, std::ceil((samples - static_cast<double>(done.samples)) / train.samples_a_step()));
  }
  return static_cast<std::uint64_t>(std::max(left, 0.0));
}

}  // namespace worker
}  // namespace easgd
