// The layers without weights, each of which is one kernel in either direction.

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

}  // namespace

std::unique_ptr<Layer> make_layer(Context& context, const MaxPool& shape) {
  const std::shared_ptr winners = context.array<std::int32_t>(
      Images{shape.rows, shape.y.output, shape.x.output, shape.channels}.size());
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
