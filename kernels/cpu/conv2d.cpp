#include <optional>

#include "kernels/cpu/layers.h"
#include "kernels/cpu/primitive.h"
#include "kernels/cpu/sparse_conv.h"

namespace easgd::kernels::cpu {
namespace {

/// Filters in the blocked layout that one oneDNN operation prefers, with the copy to or from ours.
struct BlockedFilters {
  dnnl::memory memory;
  Primitive reorder;

  void* data() const { return memory.get_data_handle(); }
  const void* fill_from(const float* plain) {
    reorder.run({plain, data()});
    return data();
  }
};

class Conv2dLayer final : public Layer {
 public:
  explicit Conv2dLayer(const Conv2d& s)
      : relu_(s.relu),
        outputs_(static_cast<std::size_t>(s.rows) * s.y.output * s.x.output * s.filters) {
    const auto input = input_images(s.rows, s.channels, s.y, s.x);
    const auto output = output_images(s.rows, s.filters, s.y, s.x);
    const dnnl::memory::dims filter_dims{s.filters, s.channels, s.y.window, s.x.window};
    const auto plain = floats(filter_dims, Tag::ohwi);
    const auto any = floats(filter_dims, Tag::any);
    const auto bias = floats({s.filters}, Tag::a);
    const dnnl::memory::dims strides{s.y.stride, s.x.stride};
    const dnnl::memory::dims before{s.y.pad, s.x.pad};
    const dnnl::memory::dims after{s.y.pad_after(), s.x.pad_after()};
    constexpr auto kDirect = dnnl::algorithm::convolution_direct;

    const auto forward = describer<dnnl::convolution_forward>(attributes(s.relu))(
        dnnl::prop_kind::forward_training, kDirect, input, any, bias, output, strides, before,
        after);
    const auto to_input = describer<dnnl::convolution_backward_data>(attributes(), forward)(
        kDirect, input, any, output, strides, before, after);
    const auto to_weights = describer<dnnl::convolution_backward_weights>(attributes(), forward)(
        kDirect, input, any, bias, output, strides, before, after);

    forward_ = {forward, {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_BIAS, DNNL_ARG_DST}};
    to_input_ = {to_input, {DNNL_ARG_DIFF_DST, DNNL_ARG_WEIGHTS, DNNL_ARG_DIFF_SRC}};
    to_weights_ = {to_weights,
                   {DNNL_ARG_SRC, DNNL_ARG_DIFF_DST, DNNL_ARG_DIFF_WEIGHTS, DNNL_ARG_DIFF_BIAS}};
    forward_filters_ = {{forward.weights_desc(), engine()},
                        Primitive::reorder(plain, forward.weights_desc())};
    backward_filters_ = {{to_input.weights_desc(), engine()},
                         Primitive::reorder(plain, to_input.weights_desc())};
    filter_gradient_ = {{to_weights.diff_weights_desc(), engine()},
                        Primitive::reorder(to_weights.diff_weights_desc(), plain)};
    if (SparseConvBackward::suits(s)) sparse_.emplace(s);
  }

  void forward(const LayerTensors& t) override {
    forward_.run({t.input, forward_filters_.fill_from(t.weight), t.bias, t.output});
  }

  void backward(const LayerTensors& t) override {
    if (sparse_ && sparse_->run(t)) return;
    if (relu_) gate_output_gradient(t, outputs_);
    to_weights_.run({t.input, t.output_gradient, filter_gradient_.data(), t.bias_gradient});
    filter_gradient_.reorder.run({filter_gradient_.data(), t.weight_gradient});
    if (t.input_gradient == nullptr) return;
    to_input_.run({t.output_gradient, backward_filters_.fill_from(t.weight), t.input_gradient});
  }

 private:
  bool relu_;
  std::size_t outputs_;
  Primitive forward_;
  Primitive to_input_;
  Primitive to_weights_;
  BlockedFilters forward_filters_;
  BlockedFilters backward_filters_;
  BlockedFilters filter_gradient_;
  std::optional<SparseConvBackward> sparse_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const Conv2d& shape) {
  return std::make_unique<Conv2dLayer>(shape);
}

}  // namespace easgd::kernels::cpu
