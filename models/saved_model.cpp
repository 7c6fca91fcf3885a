#include "models/saved_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <cmath>
#include <mutex>

#include "easgd/base/folders.h"
#include "easgd/base/limits.h"
#include "easgd/base/text.h"
#include "easgd/storage/chain_rows.h"
#include "easgd/storage/run_directory.h"
#include "easgd/storage/safetensors.h"
#include "easgd/storage/table_tensors.h"
#include "easgd/variables/placement.h"
#include "kernels/cpu/cpu_device.h"
#include "kernels/cpu/flat.h"
#include "models/device_model.h"
#include "models/layer_config.h"

namespace easgd {

std::string model_path(const std::string& path) {
  if (!is_folder(path)) return path;
  std::string file = RunDirectory(path).model_file();
  if (file_exists(file)) return file;
  throw InputError(fmt::format(
      "{} has no model.safetensors; if its job has not ended, `easgd export` makes one", path));
}

SavedModel::SavedModel(const std::string& path, const Registries& registries, int threads)
    : SavedModel(ModelFiles{{model_path(path)}}, registries, threads) {}

SavedModel::SavedModel(const ModelFiles& files, const Registries& registries, int threads,
                       const SavedModel* last)
    : path_(files.weights.front()) {
  const store::KeepDownloads downloads;
  Metadata metadata = read_metadata(path_);
  if (!metadata.contains("architecture") || !metadata.contains("easgd_format")) {
    throw InputError(path_ +
                     " holds weights but no architecture; only a model that was trained from a "
                     "config can be run");
  }
  if (parse_integer(metadata["easgd_format"]).value_or(0) < 1)
    throw InputError(path_ + " is damaged: it names no format");
  preprocessing_ = metadata["preprocessing"];
  Options reading = preprocessing();
  label_scale_ = LabelScale::read(reading);
  architecture_ = metadata["architecture"];
  Options architecture = Options::parse(architecture_, path_ + ", architecture");
  const std::vector<std::string> types = registries.models.names();
  const std::string type = architecture.text("type", "layers");
  if (std::count(types.begin(), types.end(), type) == 0)
    throw InputError(
        fmt::format("{} is a model of the type \"{}\"; name the plug-in that has it", path_, type));
  input_ = read_input(architecture);
  factory_ = registries.models.at(type);
  const VariableRegistry variables = make_model(threads);

  auto* layers = dynamic_cast<DeviceModel*>(model_.get());
  row_bytes_ = sizeof(float) *
               (element_count(input_) + (layers != nullptr ? layers->activations_per_row() : 0));
  batch_size_ = static_cast<int>(
      std::clamp<std::size_t>((std::size_t{256} << 20U) / row_bytes_, 1, batch_size_));
  std::size_t weight_bytes = 0;
  for (const Variable& variable : variables.variables())
    weight_bytes += variable.size * sizeof(float);
  std::uint64_t file_bytes = 0;
  for (const std::string& path : files.weights) file_bytes += MappedFile(path).bytes().size();
  if (weight_bytes > file_bytes ||
      row_bytes_ > std::min<std::uint64_t>(physical_memory_bytes() / 2, 1ULL << 32U))
    throw InputError(path_ + " claims a larger model than it holds, or than this machine can run");
  weights_ = std::make_shared<std::vector<float>>(variables.arena_size());
  if (layers != nullptr && !layers->server_tables().empty()) {
    if (files.rows.empty()) {
      rows_ = std::make_shared<ModelRows>(path_, layers->server_tables());
    } else {
      rows_ = std::make_shared<ChainRows>(
          files.rows, layers->server_tables(),
          last != nullptr ? dynamic_cast<const ChainRows*>(last->rows_.get()) : nullptr);
    }
    layers->read_rows_from(rows_.get());
  }
  load_tensors(files.weights, variables.variables(), weights_->data(), {});
  // A ReLU or a skipped zero could hide such a weight behind a plausible prediction.
  for (const Variable& variable : variables.variables()) {
    if (layers != nullptr &&
        !kernels::cpu::all_within(variable.in(weights_->data()), variable.size, FLT_MAX))
      throw InputError(
          fmt::format("in {}, {} has values that are not finite", path_, variable.name));
  }

  has_class_names_ = metadata.contains("class_names");
  if (has_class_names_)
    class_names_ =
        Options::parse("class_names: " + metadata["class_names"], path_).texts("class_names");
  while (!has_class_names_ && std::ssize(class_names_) < model_->classes())
    class_names_.push_back(std::to_string(class_names_.size()));
  if (std::ssize(class_names_) != model_->classes())
    throw InputError(path_ + " is damaged: its class names do not match its outputs");
}

VariableRegistry SavedModel::make_model(int threads) {
  static std::mutex mutex;  // A plug-in's factory need not expect two threads.
  const std::lock_guard lock(mutex);
  Options architecture = Options::parse(architecture_, path_ + ", architecture");
  architecture.text("type", "layers");
  VariableRegistry variables;
  model_.reset();
  device_ = kernels::cpu::make_device(threads);
  model_ = factory_(architecture, input_, variables);
  return variables;
}

std::unique_ptr<SavedModel> SavedModel::for_this_thread() const {
  std::unique_ptr<SavedModel> own(new SavedModel(*this));
  own->make_model(1);
  if (rows_) dynamic_cast<DeviceModel&>(*own->model_).read_rows_from(rows_.get());
  return own;
}

std::vector<std::string> SavedModel::other_labels() const {
  std::vector<std::string> labels;
  for (const Objective::Output& other : objective_of(*model_).others) labels.push_back(other.label);
  return labels;
}

Options SavedModel::preprocessing() const {
  return Options::parse(preprocessing_, path_ + ", preprocessing");
}

Evaluation SavedModel::evaluate(const Scan& scan) {
  return easgd::evaluate(*device_, *model_, weights_->data(), scan, batch_size_, label_scale_);
}

void SavedModel::predict(
    const Scan& scan,
    const std::function<void(const Batch&, const std::vector<Prediction>&)>& visit) {
  scan(batch_size_, [&](const Batch& batch) {
    const std::vector<Prediction> made = predict(batch);
    for (std::size_t row = 0; row < made.size(); ++row) {
      if (made[row].fault != nullptr)
        throw Error((batch.places.empty() ? "" : batch.places[row] + ": ") + made[row].fault,
                    ExitCode::kBadInput);
    }
    visit(batch, made);
  });
}

std::vector<Prediction> SavedModel::predict(const Batch& batch) {
  const std::vector<std::int32_t> no_labels(batch.rows);
  Score unused;
  const std::vector<float> outputs = outputs_for(
      *device_, *model_, weights_->data(), {batch.rows, batch.inputs, no_labels.data()}, unused);
  const char* fault =
      dynamic_cast<const DeviceModel*>(model_.get()) != nullptr
          ? "the model's output is not finite; is an input far beyond what it was trained on?"
          : "the model gave no finite outputs; a plug-in's has to fill in Pass::outputs";
  const std::vector<Objective::Output>& others = objective_of(*model_).others;
  const std::ptrdiff_t width = std::ssize(outputs) / batch.rows - std::ssize(others);
  std::vector<Prediction> made;
  for (auto row = outputs.begin(); std::ssize(made) < batch.rows; row += width) {
    Prediction& own =
        made.emplace_back(Prediction{.value = static_cast<float>(label_scale_.restore(*row))});
    if (!std::isfinite(own.value) ||
        !std::all_of(row, row + width, [](float x) { return std::isfinite(x); }))
      own.fault = fault;
    for (std::size_t i = 0; i < others.size(); ++i) {
      const double output = outputs[(width + i) * batch.rows + made.size() - 1];
      if (!std::isfinite(output)) own.fault = fault;
      own.others.push_back(
          others[i].loss == kernels::LossKind::kBinary ? 1 / (1 + std::exp(-output)) : output);
    }
    if (class_names_.empty()) continue;
    std::vector<double>& odds = own.probabilities;
    odds.assign(row, row + width);
    if (width == 1) odds.insert(odds.begin(), 0);  // One logit is class 1's against 0.
    own.label = std::max_element(odds.begin(), odds.end()) - odds.begin();
    const double best = odds[own.label];
    double sum = 0;
    for (double& each : odds) sum += each = std::exp(each - best);
    for (double& each : odds) each /= sum;
  }
  return made;
}

}  // namespace easgd
