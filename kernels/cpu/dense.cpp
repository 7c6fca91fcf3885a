#include <omp.h>

#include <algorithm>
#include <optional>

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/layers.h"
#include "kernels/cpu/primitive.h"
#include "kernels/cpu/sparse_product.h"

namespace easgd::kernels::cpu {
namespace {

/// c[m, n] = a[m, k] · b[k, n], where Tag::ba marks an operand that is stored transposed.
Primitive product(int m, int n, int k, Tag a, Tag b, Type type) {
  return {describer<dnnl::matmul>(attributes())(floats({m, k}, a, type), floats({k, n}, b, type),
                                                floats({m, n}, Tag::ab)),
          {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}};
}

class DenseLayer final : public Layer {
 public:
  DenseLayer(const Dense& s, Type type)
      : shape_(s),
        forward_(describer<dnnl::matmul>(attributes(s.relu))(
                     floats({s.batch_size, s.inputs}, Tag::ab, type),
                     floats({s.inputs, s.outputs}, Tag::ba, type), floats({1, s.outputs}, Tag::ab),
                     floats({s.batch_size, s.outputs}, Tag::ab)),
                 {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}),
        to_weights_(product(s.outputs, s.inputs, s.batch_size, Tag::ba, Tag::ab, type)),
        to_input_(product(s.batch_size, s.inputs, s.outputs, Tag::ab, Tag::ab, type)),
        input_(static_cast<std::size_t>(s.batch_size) * s.inputs, type),
        weight_(static_cast<std::size_t>(s.outputs) * s.inputs, type),
        gradient_(static_cast<std::size_t>(s.batch_size) * s.outputs, type) {
    if (omp_get_max_threads() == 1) prepare_sparse(type);
  }

  void forward(const LayerTensors& t) override {
    if (sparse_forward_ && sparse_forward_->run({t.input, t.weight, t.output, t.bias})) return;
    forward_.run({input_.refresh(t.input), weight_.refresh(t.weight), t.bias, t.output});
  }

  void backward(const LayerTensors& t) override {
    if (shape_.relu)
      gate_output_gradient(t, static_cast<std::size_t>(shape_.batch_size) * shape_.outputs);
    sum_rows(t.bias_gradient, t.output_gradient, shape_.batch_size, shape_.outputs);
    const void* gradient = gradient_.refresh(t.output_gradient);
    if (t.input_gradient != nullptr &&
        !(sparse_to_input_ &&
          sparse_to_input_->run({t.output_gradient, t.weight, t.input_gradient})))
      to_input_.run({gradient, weight_.current(t.weight), t.input_gradient});
    if (sparse_to_weights_ &&
        sparse_to_weights_->run({t.output_gradient, t.input, t.weight_gradient}))
      return;
    to_weights_.run({gradient, input_.current(t.input), t.weight_gradient});
  }

 private:
  /// Makes the products that may pay. Fewer samples or inputs do not repay the listing.
  void prepare_sparse(Type type) {
    using Shape = SparseProduct::Shape;
    const auto samples = static_cast<std::size_t>(shape_.batch_size);
    const auto inputs = static_cast<std::size_t>(shape_.inputs);
    const auto outputs = static_cast<std::size_t>(shape_.outputs);
    if (samples < 32 || inputs < 256) return;
    // With wide vectors or in bf16, only one product is known to gain, and only in small batches.
    const bool all_gain = !SparseProduct::has_wide_vectors() && type == Type::f32;
    if (shape_.relu && (all_gain || samples <= 160))
      sparse_to_weights_.emplace(Shape{outputs, samples, inputs, /*a_is_transposed=*/true});
    if (all_gain && shape_.relu) sparse_to_input_.emplace(Shape{samples, outputs, inputs});
    if (all_gain && outputs >= SparseProduct::kFewestColumns) {
      sparse_forward_.emplace(Shape{.rows = samples,
                                    .depth = inputs,
                                    .columns = outputs,
                                    .b_is_transposed = true,
                                    .relu = shape_.relu});
    }
  }

  Dense shape_;
  Primitive forward_;
  Primitive to_weights_;
  Primitive to_input_;
  Operand input_;
  Operand weight_;
  Operand gradient_;
  std::optional<SparseProduct> sparse_forward_;
  std::optional<SparseProduct> sparse_to_weights_;
  std::optional<SparseProduct> sparse_to_input_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const Dense& shape, Precision precision) {
  // A thin product does not repay the copies.
  const bool narrows = precision == Precision::kBf16 &&
                       std::min({shape.batch_size, shape.inputs, shape.outputs}) >= 32;
  return std::make_unique<DenseLayer>(shape, narrows ? Type::bf16 : Type::f32);
}

}  // namespace easgd::kernels::cpu
