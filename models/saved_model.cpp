#include "models/saved_model.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <filesystem>

#include "easgd/base/limits.h"
#include "easgd/storage/run_directory.h"
#include "easgd/storage/safetensors.h"
#include "easgd/storage/table_tensors.h"
#include "easgd/variables/placement.h"
#include "kernels/cpu/cpu_device.h"
#include "models/device_model.h"
#include "models/layer_config.h"

namespace easgd {

std::string model_path(const std::string& path) {
  std::error_code absent;
  if (!std::filesystem::is_directory(path, absent)) return path;
  std::string file = RunDirectory(path).model_file();
  if (file_exists(file)) return file;
  throw InputError(fmt::format(
      "{} has no model.safetensors; if its job has not ended, `easgd export` makes one", path));
}

SavedModel::SavedModel(const std::string& path, const Registries& registries, int threads)
    : path_(model_path(path)), device_(kernels::cpu::make_device(threads)) {
  Metadata metadata = read_metadata(path_);
  if (!metadata.contains("architecture") || !metadata.contains("easgd_format")) {
    throw InputError(path_ +
                     " holds weights but no architecture; only a model that was trained from a "
                     "config can be run");
  }
  if (metadata["easgd_format"] != "1" && metadata["easgd_format"] != "2")
    throw InputError(path_ + " is damaged: it names no format");
  preprocessing_ = metadata["preprocessing"];
  Options architecture = Options::parse(metadata["architecture"], path_ + ", architecture");
  const std::vector<std::string> types = registries.models.names();
  const std::string type = architecture.text("type", "layers");
  if (std::count(types.begin(), types.end(), type) == 0)
    throw InputError(
        fmt::format("{} is a model of the type \"{}\"; name the plug-in that has it", path_, type));
  input_ = read_input(architecture);
  VariableRegistry variables;
  model_ = registries.models.at(type)(architecture, input_, variables);

  auto* layers = dynamic_cast<DeviceModel*>(model_.get());
  const std::size_t row_bytes =
      sizeof(float) *
      (element_count(input_) + (layers != nullptr ? layers->activations_per_row() : 0));
  batch_size_ = static_cast<int>(
      std::clamp<std::size_t>((std::size_t{256} << 20U) / row_bytes, 1, batch_size_));
  std::size_t weight_bytes = 0;
  for (const Variable& variable : variables.variables())
    weight_bytes += variable.size * sizeof(float);
  if (weight_bytes > std::filesystem::file_size(path_) ||
      row_bytes > std::min<std::uint64_t>(physical_memory_bytes() / 2, 1ULL << 32U))
    throw InputError(path_ + " claims a larger model than it holds, or than this machine can run");
  weights_.resize(variables.arena_size());
  if (layers != nullptr && !layers->server_tables().empty()) {
    rows_ = std::make_unique<ModelRows>(path_, layers->server_tables());
    layers->read_rows_from(rows_.get());
  }
  load_tensors(path_, variables.variables(), weights_.data());

  has_class_names_ = metadata.contains("class_names");
  if (has_class_names_)
    class_names_ =
        Options::parse("class_names: " + metadata["class_names"], path_).texts("class_names");
  while (!has_class_names_ && std::ssize(class_names_) < model_->classes())
    class_names_.push_back(std::to_string(class_names_.size()));
  if (std::ssize(class_names_) != model_->classes())
    throw InputError(path_ + " is damaged: its class names do not match its outputs");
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
  return easgd::evaluate(*device_, *model_, weights_.data(), scan, batch_size_);
}

void SavedModel::predict(const Scan& scan,
                         const std::function<void(const Prediction&, const std::string&)>& visit) {
  scan(batch_size_, [&](const Batch& batch) {
    const std::vector<Prediction> made = predict(batch);
    for (std::size_t row = 0; row < made.size(); ++row)
      visit(made[row], batch.places.empty() ? "" : batch.places[row]);
  });
}

Prediction SavedModel::predict(const float* sample) { return predict(Batch{1, sample}).front(); }

std::vector<Prediction> SavedModel::predict(const Batch& batch) {
  const std::vector<std::int32_t> no_labels(batch.rows);
  Score unused;
  const std::vector<float> outputs = outputs_for(
      *device_, *model_, weights_.data(), {batch.rows, batch.inputs, no_labels.data()}, unused);
  if (!std::all_of(outputs.begin(), outputs.end(), [](float x) { return std::isfinite(x); })) {
    throw InputError(
        dynamic_cast<const DeviceModel*>(model_.get()) != nullptr
            ? "the model's output is not finite; is an input far beyond what it was trained on?"
            : "the model gave no finite outputs; a plug-in's has to fill in Pass::outputs");
  }
  const std::vector<Objective::Output>& others = objective_of(*model_).others;
  const std::ptrdiff_t width = std::ssize(outputs) / batch.rows - std::ssize(others);
  std::vector<Prediction> made;
  for (auto row = outputs.begin(); std::ssize(made) < batch.rows; row += width) {
    Prediction& own = made.emplace_back(Prediction{.value = *row});
    for (std::size_t i = 0; i < others.size(); ++i) {
      const double output = outputs[(width + i) * batch.rows + made.size() - 1];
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
