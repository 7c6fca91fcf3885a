#include <algorithm>
#include <optional>

#include "kernels/cuda/layers.h"

namespace easgd::kernels::cuda {
namespace {

using Tensor = Owned<cudnnTensorDescriptor_t, cudnnDestroyTensorDescriptor>;
using Filter = Owned<cudnnFilterDescriptor_t, cudnnDestroyFilterDescriptor>;
using Convolution = Owned<cudnnConvolutionDescriptor_t, cudnnDestroyConvolutionDescriptor>;

constexpr float kOne = 1;
constexpr float kZero = 0;

cudnnDataType_t data_type(const Context& context) {
  return context.precision() == Precision::kBf16 ? CUDNN_DATA_BFLOAT16 : CUDNN_DATA_FLOAT;
}

// Whatever the layout, descriptors take their sides in the order N, C, H, W.

Tensor describe(const Context& context, Images images) {
  Tensor tensor("cudnnCreateTensorDescriptor", cudnnCreateTensorDescriptor);
  check(cudnnSetTensor4dDescriptor(tensor.get(), CUDNN_TENSOR_NHWC, data_type(context), images.rows,
                                   images.channels, images.height, images.width),
        "cudnnSetTensor4dDescriptor");
  return tensor;
}

Filter describe_filter(const Context& context, const Conv2d& s) {
  Filter filter("cudnnCreateFilterDescriptor", cudnnCreateFilterDescriptor);
  check(cudnnSetFilter4dDescriptor(filter.get(), data_type(context), CUDNN_TENSOR_NHWC, s.filters,
                                   s.channels, s.y.window, s.x.window),
        "cudnnSetFilter4dDescriptor");
  return filter;
}

/// One of a convolution's three passes, with the fastest algorithm that ran when it was tried.
template <class Trial>
struct Pass {
  /// `find` and `workspace` are cuDNN's functions for the pass; `a` and `b` make `result`.
  template <class Find, class Workspace, class A, class B, class Result>
  Pass(Context& context, const Conv2d& s, Find find, Workspace workspace, A a, B b, Result result)
      : convolution("cudnnCreateConvolutionDescriptor", cudnnCreateConvolutionDescriptor) {
    check(
        cudnnSetConvolution2dDescriptor(convolution.get(), s.y.pad, s.x.pad, s.y.stride, s.x.stride,
                                        1, 1, CUDNN_CROSS_CORRELATION, CUDNN_DATA_FLOAT),
        "cudnnSetConvolution2dDescriptor");
    // cuDNN would use TF32 by default, so fp32 has to ask for plain arithmetic.
    const bool exact = context.precision() == Precision::kFp32;
    set_math(exact                                     ? CUDNN_FMA_MATH
             : context.precision() == Precision::kBf16 ? CUDNN_TENSOR_OP_MATH
                                                       : CUDNN_DEFAULT_MATH);
    std::array<Trial, 32> trials{};
    int count = 0;
    const cudnnStatus_t status = find(context.cudnn(), a, b, convolution.get(), result,
                                      static_cast<int>(trials.size()), &count, trials.data());
    if (CUDNN_STATUS_CATEGORY(status) == CUDNN_STATUS_NOT_SUPPORTED) return;
    check(status, "trying cuDNN's convolution algorithms");
    if (context.deterministic()) {  // Timings would order them differently from run to run.
      std::sort(trials.begin(), trials.begin() + count, [](const Trial& l, const Trial& r) {
        return std::pair(l.algo, l.mathType) < std::pair(r.algo, r.mathType);
      });
    }
    for (const Trial& trial : std::span(trials).first(count)) {
      if (trial.status != CUDNN_STATUS_SUCCESS) continue;
      if (context.deterministic() && trial.determinism != CUDNN_DETERMINISTIC) continue;
      if (!exact) set_math(trial.mathType);
      if (workspace(context.cudnn(), a, b, convolution.get(), result, trial.algo,
                    &workspace_bytes) == CUDNN_STATUS_SUCCESS) {
        found = trial.algo;
        return;
      }
    }
    workspace_bytes = 0;
  }

  /// The lack of one matters only now, because a first layer never needs its input's gradient.
  decltype(Trial::algo) algorithm() const {
    if (found) return *found;
    throw std::runtime_error(
        "cuDNN has no algorithm for one of the convolutions; try train.precision: fp32, or a "
        "smaller batch");
  }

  void set_math(cudnnMathType_t math) const {
    check(cudnnSetConvolutionMathType(convolution.get(), math), "cudnnSetConvolutionMathType");
  }

  Convolution convolution;
  std::optional<decltype(Trial::algo)> found;
  std::size_t workspace_bytes = 0;
};

/// cuDNN pads both ends alike, so an input that needs more at the far end is copied into a frame.
int framed(const Axis& axis) { return axis.input + std::max(0, axis.pad_after() - axis.pad); }

/// cuDNN's three passes, with neither bias nor ReLU.
class Correlation {
 public:
  Correlation(Context& context, const Conv2d& s)
      : context_(&context),
        given_{s.rows, s.y.input, s.x.input, s.channels},
        framed_{s.rows, framed(s.y), framed(s.x), s.channels},
        made_{s.rows, s.y.output, s.x.output, s.filters},
        x_(describe(context, framed_)),
        y_(describe(context, made_)),
        w_(describe_filter(context, s)),
        forward_(context, s, cudnnFindConvolutionForwardAlgorithm,
                 cudnnGetConvolutionForwardWorkspaceSize, x_.get(), w_.get(), y_.get()),
        to_weights_(context, s, cudnnFindConvolutionBackwardFilterAlgorithm,
                    cudnnGetConvolutionBackwardFilterWorkspaceSize, x_.get(), y_.get(), w_.get()),
        to_input_(context, s, cudnnFindConvolutionBackwardDataAlgorithm,
                  cudnnGetConvolutionBackwardDataWorkspaceSize, w_.get(), y_.get(), x_.get()),
        workspace_(context.array<std::byte>(std::max(
            {forward_.workspace_bytes, to_weights_.workspace_bytes, to_input_.workspace_bytes}))),
        frame_(framed_.size() == given_.size() ? nullptr : context.array<float>(framed_.size())),
        input_(context, framed_.size()),
        output_(context, made_.size()),
        weight_(context, Images{s.filters, s.y.window, s.x.window, s.channels}.size()),
        weight_gradient_(context, Images{s.filters, s.y.window, s.x.window, s.channels}.size()) {}

  const Images& made() const { return made_; }

  void forward(const LayerTensors& t, float* output) {
    if (frame_) reframe(context_->stream(), frame_.get(), framed_, t.input, given_);
    const void* x = input_.refresh(frame_ ? frame_.get() : t.input);
    const void* w = weight_.refresh(t.weight);
    output_.write(output, [&](void* y) {
      check(
          cudnnConvolutionForward(context_->cudnn(), &kOne, x_.get(), x, w_.get(), w,
                                  forward_.convolution.get(), forward_.algorithm(),
                                  workspace_.get(), forward_.workspace_bytes, &kZero, y_.get(), y),
          "cudnnConvolutionForward");
    });
  }

  void backward(const LayerTensors& t, const float* output_gradient) {
    const void* dy = output_.refresh(output_gradient);
    const void* x = input_.current(frame_ ? frame_.get() : t.input);
    weight_gradient_.write(t.weight_gradient, [&](void* dw) {
      check(cudnnConvolutionBackwardFilter(context_->cudnn(), &kOne, x_.get(), x, y_.get(), dy,
                                           to_weights_.convolution.get(), to_weights_.algorithm(),
                                           workspace_.get(), to_weights_.workspace_bytes, &kZero,
                                           w_.get(), dw),
            "cudnnConvolutionBackwardFilter");
    });
    if (t.input_gradient == nullptr) return;
    // The input's copies have served, so they now carry its gradient.
    input_.write(frame_ ? frame_.get() : t.input_gradient, [&](void* dx) {
      check(cudnnConvolutionBackwardData(
                context_->cudnn(), &kOne, w_.get(), weight_.current(t.weight), y_.get(), dy,
                to_input_.convolution.get(), to_input_.algorithm(), workspace_.get(),
                to_input_.workspace_bytes, &kZero, x_.get(), dx),
            "cudnnConvolutionBackwardData");
    });
    if (frame_) reframe(context_->stream(), t.input_gradient, given_, frame_.get(), framed_);
  }

 private:
  Context* context_;
  Images given_;
  Images framed_;
  Images made_;
  Tensor x_;
  Tensor y_;
  Filter w_;
  Pass<cudnnConvolutionFwdAlgoPerf_t> forward_;
  Pass<cudnnConvolutionBwdFilterAlgoPerf_t> to_weights_;
  Pass<cudnnConvolutionBwdDataAlgoPerf_t> to_input_;
  DeviceArray<std::byte> workspace_;
  DeviceArray<float> frame_;
  Operand input_;
  Operand output_;
  Operand weight_;
  Operand weight_gradient_;
};

class Conv2dLayer final : public Layer {
 public:
  Conv2dLayer(Context& context, const Conv2d& s)
      : correlation_(context, s),
        bias_(context, correlation_.made().size() / s.filters, s.filters, s.relu) {}

  void forward(const LayerTensors& t) override {
    correlation_.forward(t, t.output);
    bias_.forward(t);
  }
  void backward(const LayerTensors& t) override {
    bias_.backward(t);
    correlation_.backward(t, t.output_gradient);
  }

 private:
  Correlation correlation_;
  BiasStage bias_;
};

/// Bias and ReLU do not change which cell of a window is largest, so they wait until after the
/// pool.
class ConvBlockLayer final : public Layer {
 public:
  ConvBlockLayer(Context& context, const ConvBlock& s)
      : context_(&context),
        shape_(s),
        pooled_{s.pool.rows, s.pool.y.output, s.pool.x.output, s.pool.channels},
        correlation_(context, s.conv),
        bias_(context, pooled_.size() / s.conv.filters, s.conv.filters, s.conv.relu),
        images_(context.array<float>(correlation_.made().size())),
        winners_(context.array<std::int32_t>(pooled_.size())) {}

  void forward(const LayerTensors& t) override {
    correlation_.forward(t, images_.get());
    finish_block(context_->stream(), shape_, images_.get(), t, winners_.get());
  }

  void backward(const LayerTensors& t) override {
    for (const Dropout& each : shape_.dropouts) {
      if (each.rate > 0)
        drop(context_->stream(), each, t.random_key, t.output_gradient, t.output_gradient);
    }
    bias_.backward(t);
    max_pool_backward(context_->stream(), shape_.pool, t.output_gradient, winners_.get(),
                      images_.get());
    correlation_.backward(t, images_.get());
  }

 private:
  Context* context_;
  ConvBlock shape_;
  Images pooled_;
  Correlation correlation_;
  BiasStage bias_;
  DeviceArray<float> images_;  ///< The convolution's output, and later its gradient.
  DeviceArray<std::int32_t> winners_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(Context& context, const Conv2d& shape) {
  return std::make_unique<Conv2dLayer>(context, shape);
}

std::unique_ptr<Layer> make_layer(Context& context, const ConvBlock& shape) {
  return std::make_unique<ConvBlockLayer>(context, shape);
}

}  // namespace easgd::kernels::cuda
