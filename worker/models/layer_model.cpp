#include "worker/models/layer_model.h"

#include <algorithm>
#include <array>
#include <map>

#include "easgd/base/random.h"
#include "kernels/buffer.h"
#include "worker/models/device_model.h"
#include "worker/models/layer_config.h"

namespace easgd::worker {
namespace {

using kernels::Buffer;

/// The layers and their memory for one size and kind of pass.
class Network {
 public:
  Network(kernels::Device& device, const std::vector<LayerSpec>& specs, int rows, bool training)
      : device_(&device) {
    std::size_t widest = specs.back().output_size;
    for (const LayerSpec& spec : specs) {
      if (spec.only_in_training && !training) continue;
      stages_.push_back({&spec, device.make_layer(spec.shape(rows)),
                         Buffer<float>(device, rows * spec.output_size)});
      if (training) widest = std::max(widest, spec.output_size);
    }
    for (Buffer<float>& gradient : gradients_) gradient = Buffer<float>(device, rows * widest);
  }

  void run(const Pass& pass) {
    const float* input = pass.inputs;
    for (Stage& stage : stages_) {
      stage.tensors = {
          .input = input, .output = stage.output.data(), .random_key = pass.random_key};
      if (stage.spec->weight) {
        stage.tensors.weight = stage.spec->weight->in(pass.weights);
        stage.tensors.bias = stage.spec->bias->in(pass.weights);
      }
      stage.layer->forward(stage.tensors);
      input = stage.output.data();
    }
    device_->loss({pass.rows, static_cast<int>(stages_.back().spec->output_size), input,
                   pass.labels, gradients_[0].data(), &pass.score->loss_sum, &pass.score->correct});
    if (pass.gradients != nullptr) backward(pass.gradients);
  }

 private:
  struct Stage {
    const LayerSpec* spec;
    std::unique_ptr<kernels::Layer> layer;
    Buffer<float> output;
    kernels::LayerTensors tensors;
  };

  void backward(float* arena) {
    const auto first_weighted = std::find_if(
        stages_.begin(), stages_.end(), [](const Stage& s) { return s.spec->weight.has_value(); });
    float* incoming = gradients_[0].data();
    float* outgoing = gradients_[1].data();
    for (auto stage = stages_.end(); stage != first_weighted; std::swap(incoming, outgoing)) {
      --stage;
      stage->tensors.output_gradient = incoming;
      stage->tensors.input_gradient = stage == first_weighted ? nullptr : outgoing;
      if (stage->spec->weight) {
        stage->tensors.weight_gradient = stage->spec->weight->in(arena);
        stage->tensors.bias_gradient = stage->spec->bias->in(arena);
      }
      stage->layer->backward(stage->tensors);
    }
  }

  kernels::Device* device_;
  std::vector<Stage> stages_;
  /// Layers take turns with these two, which therefore stay in cache.
  std::array<Buffer<float>, 2> gradients_;
};

class LayerModel final : public DeviceModel {
 public:
  explicit LayerModel(std::vector<LayerSpec> specs) : specs_(std::move(specs)) {}

  int classes() const override { return static_cast<int>(specs_.back().output_size); }

  /// Glorot's uniform weights and zero biases, as in TensorFlow.
  void initialize(float* weights, std::uint64_t seed) const override {
    for (const LayerSpec& spec : specs_) {
      if (!spec.weight) continue;
      const Variable& weight = *spec.weight;
      const std::size_t fans = weight.size / weight.shape[0] + weight.size / weight.shape[1];
      const double limit = std::sqrt(6 / static_cast<double>(fans));
      Random random(seed, weight.offset);
      std::generate_n(weight.in(weights), weight.size,
                      [&] { return static_cast<float>(random.uniform(-limit, limit)); });
    }
  }

  void prepare(kernels::Device& device, int rows, bool training) override {
    networks_.try_emplace({rows, training}, device, specs_, rows, training);
  }

  std::size_t activations_per_row() const override {
    std::size_t sum = 0;
    std::size_t widest = 0;
    for (const LayerSpec& spec : specs_) {
      sum += spec.output_size;
      widest = std::max(widest, spec.output_size);
    }
    return sum + 2 * widest;
  }

  void run(const Pass& pass) override {
    networks_.at({pass.rows, pass.gradients != nullptr}).run(pass);
  }

 private:
  std::vector<LayerSpec> specs_;
  std::map<std::pair<int, bool>, Network> networks_;
};

}  // namespace

std::unique_ptr<Model> make_layer_model(Options& options, const Shape& sample,
                                        VariableRegistry& variables) {
  options.choice("loss", {"softmax_cross_entropy"}, "softmax_cross_entropy");
  return std::make_unique<LayerModel>(read_layers(options, sample, variables));
}

}  // namespace easgd::worker
