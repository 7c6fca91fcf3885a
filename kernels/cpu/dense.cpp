#include <omp.h>

#include <optional>

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/layers.h"
#include "kernels/cpu/primitive.h"
#include "kernels/cpu/sparse_gradient.h"

namespace easgd::kernels::cpu {
namespace {

/// c[m, n] = a[m, k] · b[k, n], where Tag::ba marks an operand that is stored transposed.
Primitive product(int m, int n, int k, Tag a, Tag b) {
  return {describer<dnnl::matmul>(attributes())(floats({m, k}, a), floats({k, n}, b),
                                                floats({m, n}, Tag::ab)),
          {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}};
}

class DenseLayer final : public Layer {
 public:
  explicit DenseLayer(const Dense& s)
      : shape_(s),
        forward_(describer<dnnl::matmul>(attributes(s.relu))(
                     floats({s.rows, s.inputs}, Tag::ab), floats({s.inputs, s.outputs}, Tag::ba),
                     floats({1, s.outputs}, Tag::ab), floats({s.rows, s.outputs}, Tag::ab)),
                 {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}),
        to_weights_(product(s.outputs, s.inputs, s.rows, Tag::ba, Tag::ab)),
        to_input_(product(s.rows, s.inputs, s.outputs, Tag::ab, Tag::ab)) {
    if (omp_get_max_threads() == 1 && SparseWeightGradient::suits(s)) sparse_.emplace(s);
  }

  void forward(const LayerTensors& t) override {
    forward_.run({t.input, t.weight, t.bias, t.output});
  }

  void backward(const LayerTensors& t) override {
    if (shape_.relu)
      gate_output_gradient(t, static_cast<std::size_t>(shape_.rows) * shape_.outputs);
    sum_rows(t.bias_gradient, t.output_gradient, shape_.rows, shape_.outputs);
    if (t.input_gradient != nullptr) to_input_.run({t.output_gradient, t.weight, t.input_gradient});
    if (sparse_ && sparse_->run(t)) return;
    to_weights_.run({t.output_gradient, t.input, t.weight_gradient});
  }

 private:
  Dense shape_;
  Primitive forward_;
  Primitive to_weights_;
  Primitive to_input_;
  std::optional<SparseWeightGradient> sparse_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const Dense& shape) {
  return std::make_unique<DenseLayer>(shape);
}

}  // namespace easgd::kernels::cpu
