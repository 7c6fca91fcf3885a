#include <array>

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/layers.h"
#include "kernels/cpu/parallel.h"
#include "kernels/cpu/primitive.h"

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

class CurveLayer final : public Layer {
 public:
  explicit CurveLayer(const Activation& s) {
    using dnnl::algorithm;
    constexpr std::array kByCurve{algorithm::eltwise_logistic, algorithm::eltwise_tanh,
                                  algorithm::eltwise_gelu_erf, algorithm::eltwise_swish,
                                  algorithm::eltwise_elu,      algorithm::eltwise_relu};
    const algorithm rule = kByCurve.at(static_cast<std::size_t>(s.curve));
    const float alpha = s.curve == Curve::kLeakyRelu ? s.slope : 1;
    const auto cells = floats({static_cast<dnnl::memory::dim>(s.count)}, Tag::a);
    const auto forward = shape_keeper<dnnl::eltwise_forward>(cells)(
        dnnl::prop_kind::forward_training, rule)(alpha, 0.0F);
    forward_ = {forward, {DNNL_ARG_SRC, DNNL_ARG_DST}};
    backward_ = {shape_keeper<dnnl::eltwise_backward>(cells, forward)(rule)(cells, alpha, 0.0F),
                 {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_SRC}};
  }

  void forward(const LayerTensors& t) override { forward_.run({t.input, t.output}); }
  void backward(const LayerTensors& t) override {
    backward_.run({t.input, t.output_gradient, t.input_gradient});
  }

 private:
  Primitive forward_;
  Primitive backward_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const Activation& shape) {
  return std::make_unique<CurveLayer>(shape);
}

std::unique_ptr<Layer> make_layer(const Relu& shape) { return std::make_unique<ReluLayer>(shape); }

std::unique_ptr<Layer> make_layer(const Dropout& shape) {
  return std::make_unique<DropoutLayer>(shape);
}

void gate_output_gradient(const LayerTensors& tensors, std::size_t count) {
  pass_in_parallel(tensors.output_gradient, tensors.output_gradient, tensors.output, count);
}

}  // namespace easgd::kernels::cpu
