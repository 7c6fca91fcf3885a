// The layers that are made of our own kernels alone.

#include "kernels/cuda/layers.h"

namespace easgd::kernels::cuda {
namespace {

class KernelLayer final : public Layer {
 public:
  using Run = std::function<void(cudaStream_t, const LayerTensors&)>;

  KernelLayer(const Context& context, Run forward, Run backward)
      : context_(&context), forward_(std::move(forward)), backward_(std::move(backward)) {}

  void forward(const LayerTensors& t) override { forward_(context_->stream(), t); }
  void backward(const LayerTensors& t) override { backward_(context_->stream(), t); }

 private:
  const Context* context_;
  Run forward_;
  Run backward_;
};

template <class Norm>
std::unique_ptr<Layer> make_norm(Context& context, const Norm& shape, int columns) {
  const std::shared_ptr scratch = context.array<float>(norm_scratch_size(shape.rows, columns));
  return std::make_unique<KernelLayer>(
      context, [=](auto on, const auto& t) { normalise(on, shape, t, scratch.get()); },
      [=](auto on, const auto& t) { normalise_backward(on, shape, t, scratch.get()); });
}

}  // namespace

std::unique_ptr<Layer> make_layer(Context& context, const BatchNorm& shape) {
  return make_norm(context, shape, shape.channels);
}

std::unique_ptr<Layer> make_layer(Context& context, const LayerNorm& shape) {
  return make_norm(context, shape, shape.width);
}

std::unique_ptr<Layer> make_layer(Context& context, const Embedding& shape) {
  return std::make_unique<KernelLayer>(
      context, [=](auto on, const auto& t) { embed(on, shape, t); },
      [=](auto on, const auto& t) { embed_backward(on, shape, t); });
}

std::unique_ptr<Layer> make_layer(Context& context, const PairwiseDots& shape) {
  return std::make_unique<KernelLayer>(
      context, [=](auto on, const auto& t) { pairwise_dots(on, shape, t); },
      [=](auto on, const auto& t) { pairwise_dots_backward(on, shape, t); });
}

std::unique_ptr<Layer> make_layer(Context& context, const Multiply& shape) {
  return std::make_unique<KernelLayer>(
      context, [=](auto on, const auto& t) { multiply(on, shape, t.input, nullptr, t.output); },
      [=](auto on, const auto& t) {
        multiply(on, shape, t.input, t.output_gradient, t.input_gradient);
      });
}

std::unique_ptr<Layer> make_layer(Context& context, const Activation& shape) {
  return std::make_unique<KernelLayer>(
      context, [=](auto on, const auto& t) { follow_curve(on, shape, t.input, nullptr, t.output); },
      [=](auto on, const auto& t) {
        follow_curve(on, shape, t.input, t.output_gradient, t.input_gradient);
      });
}

std::unique_ptr<Layer> make_layer(Context& context, const AveragePool& shape) {
  return std::make_unique<KernelLayer>(
      context, [=](auto on, const auto& t) { average_pool(on, shape, t.input, t.output); },
      [=](auto on, const auto& t) {
        average_pool_backward(on, shape, t.output_gradient, t.input_gradient);
      });
}

std::unique_ptr<Layer> make_layer(Context& context, const MaxPool& shape) {
  const std::shared_ptr winners = context.array<std::int32_t>(
      Images{shape.batch_size, shape.y.output, shape.x.output, shape.channels}.size());
  return std::make_unique<KernelLayer>(
      context,
      [=](auto on, const auto& t) { max_pool(on, shape, t.input, t.output, winners.get()); },
      [=](auto on, const auto& t) {
        max_pool_backward(on, shape, t.output_gradient, winners.get(), t.input_gradient);
      });
}

std::unique_ptr<Layer> make_layer(Context& context, const Relu& shape) {
  return std::make_unique<KernelLayer>(
      context,
      [=](auto on, const auto& t) {
        pass_where_positive(on, t.output, t.input, t.input, shape.count);
      },
      [=](auto on, const auto& t) {
        pass_where_positive(on, t.input_gradient, t.output_gradient, t.output, shape.count);
      });
}

std::unique_ptr<Layer> make_layer(Context& context, const Dropout& shape) {
  return std::make_unique<KernelLayer>(
      context, [=](auto on, const auto& t) { drop(on, shape, t.random_key, t.input, t.output); },
      [=](auto on, const auto& t) {
        drop(on, shape, t.random_key, t.output_gradient, t.input_gradient);
      });
}

}  // namespace easgd::kernels::cuda
