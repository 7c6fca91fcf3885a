#include "worker/native/configured_training.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <algorithm>
#include <cmath>

#include "data/sources.h"
#include "easgd/base/limits.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/config/plugins.h"
#include "easgd/optimizers/built_in.h"
#include "kernels/cpu/cpu_device.h"
#include "models/device_model.h"
#include "models/id_census.h"
#include "models/layer_config.h"
#include "models/layer_model.h"
#include "models/scoring.h"
#include "models/wiring.h"
#include "worker/native/precedent_search.h"

namespace easgd {

Registries Registries::built_in() {
  Registries registries;
  register_built_in_optimizers(registries.optimizers);
  registries.models.add("layers", make_layer_model);
  registries.data.add("cifar", make_cifar_source);
  for (const char* name : {"csv", "tsv"}) registries.data.add(name, make_csv_source);
  registries.data.add("idx", make_idx_source);
  registries.data.add("images", make_image_source);
  registries.data.add("libsvm", make_libsvm_source);
  registries.data.add("parquet", make_parquet_source);
  for (const char* name : {"numpy", "npy", "npz"}) registries.data.add(name, make_numpy_source);
  registries.data.add("tfrecord", make_tfrecord_source);
  registries.data.add("synthetic", make_synthetic_source);
  return registries;
}

namespace worker {
namespace {

/// Kernels index activations with 32 bits.
constexpr double kMaxActivations = 0x1p31;

/// False where either was made without the files.
bool are_other_files(const DataRecord& before, const DataRecord& now) {
  if (now.content == 0) return false;
  if (before.content != 0) return before.content != now.content;
  // Without files, a fingerprint is no hash but a small number.
  return before.fingerprint > UINT32_MAX && before.fingerprint != now.fingerprint;
}

}  // namespace

ConfiguredTraining::ConfiguredTraining(Job job, Registries registries)
    : Training(std::move(job)),
      registries_(std::move(registries)),
      data_options_(job_.config.required_section("data")),
      model_options_(job_.config.required_section("model")) {
  if (job_.config.has("script"))
    job_.config.fail("script", "is for a program of your own, given after --; remove it");
  load_plugins(job_.config, registries_);
  Options optimizer_options = job_.config.required_section("optimizer");
  auto optimizer = make_optimizer(registries_.optimizers, optimizer_options);
  const std::optional<Precedent> precedent = find_precedent(job_);
  read_data(precedent);
  const auto model = make_model();
  model_options_.reject_unknown();
  server_tables_ = server_tables_of(*model);
  if (dynamic_cast<const DeviceModel*>(model.get()) == nullptr) {
    host_only_ = fmt::format("the model \"{}\" runs only on the CPU", model_options_.text("type"));
  } else if (const std::string name = host_only_optimizer(optimizer_options); !name.empty()) {
    host_only_ = fmt::format(
        "the optimizer \"{}\" has no CUDA variant (compile it with nvcc, and have runs_on_gpu() "
        "say so)",
        name);
  }
  device_ = device_of(job_.task);
  device_name_ = device_.spec.to_string();
  VariableRegistry variables(device_.spec);
  declare_model(variables);
  classes_ = model->classes();
  if (data_options_.has("class_names")) data_->expect_classes(classes_);
  check_best_metric();
  for (const Variable& variable : variables.variables()) {
    if (variable.options.policy == Policy::kByRows &&
        dynamic_cast<const DeviceModel*>(model.get()) == nullptr)
      model_options_.fail(
          "type", variable.name + " is declared by rows, but this model's gradients are dense");
  }
  complete(variables, std::move(optimizer), optimizer_options, &registries_.optimizers);
  check_size(*model);
  if (precedent && model_options_.is("type", "layers")) {
    check_same_wiring(
        precedent->model(), precedent->place(), model_options_,
        precedent->is_resumed() ? std::set<std::string>() : warm_start().mapped_layers());
  }

  std::string architecture;
  for (const auto& [key, value] : config::flatten(model_options_.node()))
    architecture += fmt::format("{}={}\n", key, value);
  // The budget is dealt out in steps, so they must be of one size.
  required_settings_ = fmt::format("train.batch_size={}\nmodel={} weights, hash {:08x}\n",
                                   job_.settings.train.samples_a_step(), layout().size(),
                                   XXH32(architecture.data(), architecture.size(), 0));
}

std::string ConfiguredTraining::host_only_optimizer(const Options& section) {
  VariableRegistry variables;
  declare_model(variables);
  if (variables.variables().empty()) {
    model_options_.fail("", server_tables_.empty()
                                ? "the model declares no variables"
                                : "needs a dense weight beside its server tables; "
                                  "end it with a dense layer of 1 unit");
  }
  // Reading a section marks its keys, so the pipeline that is kept must be the first to read it.
  const Options copy = Options::parse(config::to_json(section.node()));
  std::vector<tables::ServerTable> tables = server_tables_;
  try {
    return OptimizerPipeline(make_optimizer(registries_.optimizers, copy), copy, variables,
                             job_.settings, moving_rate(), &registries_.optimizers, tables)
        .host_only_optimizer();
  } catch (const InputError&) {  // That one will say so, with the place.
    return {};
  }
}

void ConfiguredTraining::read_data(const std::optional<Precedent>& precedent) {
  const bool has_layers =
      model_options_.choice("type", registries_.models.names(), "layers") == "layers";
  const bool predicts_numbers =
      has_layers && read_loss(model_options_) == kernels::LossKind::kSquared;
  if (model_options_.has("input")) sample_shape_ = read_input(model_options_);
  if (has_layers) ask_of_data(model_options_, data_options_);
  data_.emplace(
      data_options_, registries_.data, sample_shape_,
      predicts_numbers ? Labels::Kind::kNumbers : Labels::Kind::kClasses,
      job_.roles.trainer_count(), true,
      DataUse{
          .embedded = has_layers ? embedded_columns(model_options_) : std::vector<std::string>(),
          .precedent = precedent,
          .has_first_weights = !WarmStart::path_in(job_.config.section("train")).empty()});
  const Columns* columns = data_->columns();
  // A resolved config's `input` and `features` must follow a change of its columns.
  if (sample_shape_.empty() || model_options_.node().find("features") != nullptr)
    sample_shape_ = data_->sample_shape();
  if (columns != nullptr && has_layers && sample_shape_.size() == 1)
    config::assign(model_options_, "features=" + columns->features_json());
  data_->check_fits(sample_shape_);
  if (!model_options_.has("input") || columns != nullptr)
    config::assign(model_options_, "input=" + format_shape(sample_shape_));
  read_input(model_options_);
}

void ConfiguredTraining::check_best_metric() const {
  const std::string& metric = job_.settings.checkpoint.best;
  if ((metric != "auc" || classes_ == 2) && (metric != "accuracy" || classes_ > 0)) return;
  Options(job_.config)
      .section("checkpoint")
      .fail("best", fmt::format("{} needs a model of two{} classes; write loss", metric,
                                metric == "auc" ? "" : " or more"));
}

void ConfiguredTraining::survey() {
  data_->survey(classes_);
  data_->expect_classes(classes_);
  if (data_->records() == nullptr) return;
  // Tasks that each looked through other files would read the same sample differently.
  // The category format is only advisory, since a task without the run directory cannot know that
  // of a run from before there were two.
  const std::string text = data_->preprocessing_json("category_format") + metadata()["class_names"];
  required_settings_ +=
      fmt::format("reading of the data=hash {:08x}\n", XXH32(text.data(), text.size(), 0));
}

void ConfiguredTraining::count_ids(bool to_plan) {
  constexpr std::uint64_t kSamplesToWarn = 100'000;
  constexpr std::uint64_t kSamplesToPlan = 5'000'000;
  if (!to_plan) count_bad_rows_ = data_->bad_row_counter();
  const auto model = make_model();
  const auto* on_device = dynamic_cast<const DeviceModel*>(model.get());
  const bool plans =
      to_plan && std::ranges::count(server_tables_, 0U, &tables::ServerTable::expected_ids) > 0;
  if (on_device == nullptr || (!plans && on_device->lookups().size() == server_tables_.size()))
    return;
  try {
    if (to_plan) survey();
    id_counts_ =
        easgd::count_ids(*on_device, layout().variables(), data_->scan(Split::kTrain, false),
                         plans ? kSamplesToPlan : kSamplesToWarn, !plans);
  } catch (const InputError&) {  // Whoever trains on them will say what is wrong.
  }
}

RowFeed::Shape ConfiguredTraining::row_feed_shape() const {
  const Settings& settings = job_.settings;
  return {element_count(sample_shape_), static_cast<std::size_t>(settings.train.samples_a_step()),
          std::max<std::size_t>(device_.gpus.size(), 1), settings.elastic.table_period.value_or(1),
          settings.elastic.overlap && !settings.train.deterministic};
}

std::unique_ptr<Feed> ConfiguredTraining::feed(std::size_t rank) const {
  const TrainSettings& train = job_.settings.train;
  return data_->feed(rank, train.seed, train.samples_a_step());
}

void ConfiguredTraining::check_size(const Model& model) {
  const TrainSettings& train = job_.settings.train;
  Options train_options = job_.config.section("train");
  if (!train.epochs && !train.steps) {
    train_options.fail("", "say how long to train, with `epochs` or `steps`");
  }
  const auto* on_device = dynamic_cast<const DeviceModel*>(&model);
  const std::size_t row =
      element_count(sample_shape_) + (on_device != nullptr ? on_device->activations_per_row() : 0);
  const double activations = static_cast<double>(row) * train.samples_a_step();
  if (activations >= kMaxActivations) {
    train_options.fail("batch_size", fmt::format("needs over 2^31 activations; make it at most {}",
                                                 std::floor(train.batch_size *
                                                            (kMaxActivations - 1) / activations)));
  }
  // Weights, gradients, the staging buffer, the optimizer's slots, and copies of the center.
  const std::size_t arenas = 3 + pipeline().slots().size() + (pipeline().rho() > 0 ? 2 : 0) +
                             (job_.settings.elastic.sends_changes() ? 1 : 0);
  std::size_t floats = arenas * layout().arena_size() + static_cast<std::size_t>(activations);
  // A table has neither gradients nor staging, but the rows as the center last gave them.
  for (const std::size_t table : pipeline().sparse_tables())
    floats -= layout().variables()[table].size;
  replica_bytes_ = floats * sizeof(float);
  activation_bytes_ = static_cast<std::size_t>(activations) * sizeof(float);
}

DeviceChoice ConfiguredTraining::device_of(const Task& task) const {
  Job as_task = job_;
  as_task.task = task;
  return choose_device(as_task, host_only_);
}

DeviceGroup ConfiguredTraining::open_devices() {
  const Duration deadline = job_.settings.network.timeout;
  try {
    return worker::open_devices(device_, deadline);
  } catch (const GpuUnavailable& failure) {
    device_ = choose_cpu_instead(job_, device_, failure);
    device_name_ = device_.spec.to_string();
    check_memory(1);
    return worker::open_devices(device_, deadline);
  }
}

std::unique_ptr<Model> ConfiguredTraining::declare_model(VariableRegistry& variables) {
  const std::string type = model_options_.choice("type", registries_.models.names(), "layers");
  return registries_.models.at(type)(model_options_, sample_shape_, variables);
}

std::unique_ptr<Model> ConfiguredTraining::make_model() {
  VariableRegistry variables;
  return declare_model(variables);
}

void ConfiguredTraining::initialize(float* arena) {
  make_model()->initialize(arena, job_.settings.train.seed);
}

ReplicaSpec ConfiguredTraining::replica_spec(std::size_t trainer) {
  const TrainSettings& train = job_.settings.train;
  return {&pipeline(),
          layout().arena_size(),
          job_.settings.elastic.sends_changes(),
          [this] { return make_model(); },
          element_count(sample_shape_),
          train.samples_a_step(),
          Random(train.seed, trainer),
          row_feed_shape().period,
          std::pow(data_->label_scale().deviation, 2)};
}

Scorer ConfiguredTraining::make_scorer() {
  if (!data_->has_eval()) return {};
  struct Bench {
    std::unique_ptr<kernels::Device> device;  ///< Made on the thread that scores.
    std::unique_ptr<Model> model;
    Scan data;
  };
  // Each batch waits for the servers once.
  const int batch_size = std::max(job_.settings.train.batch_size, server_tables_.empty() ? 1 : 512);
  return [bench = std::make_shared<Bench>(
              Bench{nullptr, make_model(), data_->scan(Split::kEval, true)}),
          threads = device_.threads, batch_size,
          scale = data_->label_scale()](const float* weights, tables::RowSource* rows) {
    if (rows != nullptr) dynamic_cast<DeviceModel&>(*bench->model).read_rows_from(rows);
    if (!bench->device) bench->device = kernels::cpu::make_device(threads);
    return evaluate(*bench->device, *bench->model, weights, bench->data, batch_size, scale);
  };
}

Metadata ConfiguredTraining::metadata() const {
  Metadata metadata = Training::metadata();
  metadata["architecture"] = config::to_json(model_options_.node());
  metadata["seed"] = std::to_string(job_.settings.train.seed);
  metadata["preprocessing"] = data_->preprocessing_json();
  if (data_->needs_model_format_3()) metadata["easgd_format"] = "3";
  if (const config::Node* names = data_options_.node().find("class_names");
      names != nullptr && names->kind != config::Node::Kind::kNull) {
    metadata["class_names"] = config::to_json(*names);
  }
  return metadata;
}

void ConfiguredTraining::check_memory(std::size_t workers_on_this_host) const {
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

Plan ConfiguredTraining::plan(const Manifest& done) {
  const TrainSettings& train = job_.settings.train;
  if (!fresh_data_) {
    DataRecord data{data_->cut(train.seed), data_->fingerprint()};
    data.content = data_->content_hash();
    if (train.epochs) data.coverage.lengths = data_->part_lengths(data.cut);
    fresh_data_ = data;
    sees_all_files_ = data_->sees_all_files();
  }
  const auto count = [this] { return data_->train_samples(); };
  Plan made = plan_epochs(done, *fresh_data_, count);
  made.leaves_new_files =
      made.budget_steps == 0 && done.data && are_other_files(*done.data, *fresh_data_);
  if (made.leaves_new_files && job_.accepts_changes) {  // They get a budget of their own.
    Manifest afresh = done;
    afresh.data = *fresh_data_;
    afresh.data->earlier_steps = done.work.steps;
    afresh.data->earlier_samples = done.work.samples;
    made = plan_epochs(afresh, *fresh_data_, count);
  }
  if (!sees_all_files_ && made.warning.empty() && made.missed_samples > 0 &&
      !made.data.coverage.done.empty()) {
    made.warning =
        "this host lacks some training files, so the epoch goes on as if they were unchanged; if "
        "they were replaced, start a new run with train.init_from";
  }
  return made;
}

}  // namespace worker
}  // namespace easgd
