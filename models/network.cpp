#include "models/network.h"

#include <algorithm>

namespace easgd {

Network::Network(kernels::Device& device, const Architecture& architecture, int batch_size,
                 bool training)
    : device_(&device), architecture_(&architecture), batch_size_(batch_size) {
  for (const LayerSpec& spec : architecture.specs) {
    Stage& stage = stages_.emplace_back(Stage{.spec = &spec});
    if (spec.kind == LayerSpec::Kind::kSample || (spec.only_in_training && !training)) continue;
    if (spec.shape) stage.layer = device.make_layer(spec.shape(batch_size, training));
    stage.memory = {device, batch_size_ * spec.output_size};
    stage.output = stage.memory.data();
  }
  plan_gradients(training);
}

void Network::plan_gradients(bool training) {
  std::size_t widest = stages_[architecture_->outputs.front()].spec->output_size;
  for (Stage& stage : stages_) {
    const LayerSpec& spec = *stage.spec;
    stage.learns = training && (spec.weight || !spec.ids.empty() ||
                                std::ranges::any_of(
                                    spec.inputs, [&](std::size_t i) { return stages_[i].learns; }));
    if (stage.learns) widest = std::max(widest, spec.output_size);
  }
  std::vector<float*> idle;
  const auto take = [&] {
    if (idle.empty()) return gradients_.emplace_back(*device_, batch_size_ * widest).data();
    float* taken = idle.back();
    idle.pop_back();
    return taken;
  };
  for (const std::size_t output : architecture_->outputs) stages_[output].gradient = take();
  for (std::size_t i = stages_.size(); i-- > 0;) {
    Stage& stage = stages_[i];
    if (!stage.learns) continue;
    for (const std::size_t input : stage.spec->inputs) {
      float*& gradient = stages_[input].gradient;
      const bool adds = gradient != nullptr;
      if (stages_[input].learns && !adds) gradient = take();
      stage.paths.push_back({gradient, adds});
      if (adds && stage.layer) idle.push_back(stage.scratch = take());
    }
    idle.push_back(stage.gradient);
  }
}

template <class Visit>
void Network::each_block(const Stage& stage, const Visit& visit) const {
  const LayerSpec& spec = *stage.spec;
  float* to = stage.memory.data();
  for (std::size_t i = 0; i < spec.inputs.size(); ++i) {
    const Stage& input = stages_[spec.inputs[i]];
    const std::size_t width = input.spec->output_size / spec.positions;
    if (spec.kind == LayerSpec::Kind::kSlice) {
      visit(i, {batch_size_, spec.output_size, input.output + spec.offset, width, to,
                spec.output_size});
    } else if (spec.kind == LayerSpec::Kind::kAdd) {
      visit(i, {1, batch_size_ * width, input.output, 0, to, 0, i > 0});
    } else {
      visit(i, {batch_size_ * spec.positions, width, input.output, width, to,
                spec.output_size / spec.positions});
      to += width;
    }
  }
}

void Network::run(const Pass& pass, std::span<const LookupMemory> lookups) {
  stages_.front().output = pass.inputs;
  for (Stage& stage : std::span(stages_).subspan(1)) forward(stage, pass, lookups);
  add_losses(pass);
  if (pass.gradients == nullptr) return;
  for (auto stage = stages_.rbegin(); stage != stages_.rend(); ++stage) {
    if (stage->learns) backward(*stage, pass.gradients, lookups);
  }
}

void Network::add_losses(const Pass& pass) {
  const Objective& objective = architecture_->objective;
  float* copies = pass.outputs;
  for (std::size_t i = 0; i < architecture_->outputs.size(); ++i) {
    const Stage& stage = stages_[architecture_->outputs[i]];
    const std::size_t width = stage.spec->output_size;
    if (copies != nullptr) {
      device_->copy_block({1, batch_size_ * width, stage.output, 0, copies, 0});
      copies += batch_size_ * width;
    }
    kernels::Loss loss{pass.rows,
                       static_cast<int>(width),
                       stage.output,
                       pass.labels,
                       stage.gradient,
                       &pass.score->loss_sum,
                       &pass.score->correct,
                       architecture_->loss,
                       stages_.front().spec->output_size};
    if (objective.weight_offset) loss.weights = pass.inputs + *objective.weight_offset;
    if (i > 0) {
      const Objective::Output& other = objective.others[i - 1];
      loss.kind = other.loss;
      loss.targets = pass.inputs + other.label_offset;
      loss.scale = other.weight;
    }
    device_->loss(loss);
  }
}

void Network::forward(Stage& stage, const Pass& pass, std::span<const LookupMemory> lookups) {
  const LayerSpec& spec = *stage.spec;
  if (spec.kind != LayerSpec::Kind::kKernel) {
    return each_block(stage, [&](std::size_t /*input*/, const kernels::Block& block) {
      device_->copy_block(block);
    });
  }
  const float* input = spec.inputs.empty() ? nullptr : stages_[spec.inputs.front()].output;
  if (!stage.layer) {
    stage.output = input;
    return;
  }
  const auto in_weights = [&](const std::optional<Variable>& variable) {
    return variable ? variable->in(const_cast<float*>(pass.weights)) : nullptr;
  };
  stage.tensors = {.input = input,
                   .output = stage.memory.data(),
                   .weight = in_weights(spec.weight),
                   .bias = in_weights(spec.bias),
                   .random_key = pass.random_key,
                   .running_mean = in_weights(spec.running_mean),
                   .running_variance = in_weights(spec.running_variance)};
  if (!spec.ids.empty()) {
    stage.tensors.ids = lookups[spec.lookup].ids + batch_size_ * spec.ids_before;
    if (!spec.weight) stage.tensors.weight = lookups[spec.lookup].rows;
  }
  stage.layer->forward(stage.tensors);
}

void Network::backward(Stage& stage, float* arena, std::span<const LookupMemory> lookups) {
  const LayerSpec& spec = *stage.spec;
  if (!stage.layer) {  // Each copy is undone, from the output's gradient to the input's.
    return each_block(stage, [&](std::size_t input, const kernels::Block& block) {
      const auto [to, adds] = stage.paths[input];
      if (to == nullptr) return;
      device_->copy_block({block.rows, block.columns,
                           stage.gradient + (block.to - stage.memory.data()), block.to_stride, to,
                           block.from_stride, adds});
    });
  }
  const Path path = stage.paths.empty() ? Path() : stage.paths.front();
  kernels::LayerTensors& tensors = stage.tensors;
  tensors.output_gradient = stage.gradient;
  tensors.input_gradient = path.adds ? stage.scratch : path.to;
  if (!spec.ids.empty()) {
    tensors.weight_gradient =
        lookups[spec.lookup].gradient +
        batch_size_ * spec.ids_before * architecture_->lookups[spec.lookup].width;
  } else if (spec.weight) {
    tensors.weight_gradient = spec.weight->in(arena);
  }
  if (spec.bias) tensors.bias_gradient = spec.bias->in(arena);
  stage.layer->backward(tensors);
  if (!path.adds) return;
  device_->copy_block({1, batch_size_ * stages_[spec.inputs.front()].spec->output_size,
                       stage.scratch, 0, path.to, 0, true});
}

}  // namespace easgd
