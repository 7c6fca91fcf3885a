#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/layers.h"
#include "kernels/cpu/parallel.h"

namespace easgd::kernels::cpu {
namespace {

void pass_in_parallel(float* out, const float* in, const float* gate, std::size_t count) {
  in_parallel(count, [&](std::size_t begin, std::size_t end) {
    pass_where_positive(out + begin, in + begin, gate + begin, end - begin);
  });
}

class ReluLayer final : public Layer {
 public:
  explicit ReluLayer(const Relu& shape) : count_(shape.count) {}

  void forward(const LayerTensors& t) override {
    pass_in_parallel(t.output, t.input, t.input, count_);
  }
  void backward(const LayerTensors& t) override {
    pass_in_parallel(t.input_gradient, t.output_gradient, t.output, count_);
  }

 private:
  std::size_t count_;
};

class DropoutLayer final : public Layer {
 public:
  explicit DropoutLayer(const Dropout& shape) : shape_(shape) {}

  void forward(const LayerTensors& t) override { run(*t.random_key, t.input, t.output); }
  void backward(const LayerTensors& t) override {
    run(*t.random_key, t.output_gradient, t.input_gradient);
  }

 private:
  void run(std::uint64_t key, const float* in, float* out) const {
    in_parallel(shape_.count, [&](std::size_t begin, std::size_t end) {
      drop(shape_, key, in, out, begin, end);
    });
  }

  Dropout shape_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const Relu& shape) { return std::make_unique<ReluLayer>(shape); }

std::unique_ptr<Layer> make_layer(const Dropout& shape) {
  return std::make_unique<DropoutLayer>(shape);
}

void gate_output_gradient(const LayerTensors& tensors, std::size_t count) {
  pass_in_parallel(tensors.output_gradient, tensors.output_gradient, tensors.output, count);
}

}  // namespace easgd::kernels::cpu
