#pragma once

#include <memory>

#include "kernels/cuda/context.h"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {

// The context must outlive the layer.
std::unique_ptr<Layer> make_layer(Context& context, const Dense& shape);
std::unique_ptr<Layer> make_layer(Context& context, const Conv2d& shape);
std::unique_ptr<Layer> make_layer(Context& context, const ConvBlock& shape);
std::unique_ptr<Layer> make_layer(Context& context, const MaxPool& shape);
std::unique_ptr<Layer> make_layer(Context& context, const Relu& shape);
std::unique_ptr<Layer> make_layer(Context& context, const Dropout& shape);
std::unique_ptr<Layer> make_layer(Context& context, const AveragePool& shape);
std::unique_ptr<Layer> make_layer(Context& context, const Activation& shape);
std::unique_ptr<Layer> make_layer(Context& context, const BatchNorm& shape);
std::unique_ptr<Layer> make_layer(Context& context, const LayerNorm& shape);
std::unique_ptr<Layer> make_layer(Context& context, const Embedding& shape);
std::unique_ptr<Layer> make_layer(Context& context, const PairwiseDots& shape);
std::unique_ptr<Layer> make_layer(Context& context, const Multiply& shape);

/// A float32 tensor as cuBLAS or cuDNN gets it: itself, or under bf16 a narrow copy.
class Operand {
 public:
  Operand(const Context& context, std::size_t count)
      : Operand(context, count, context.precision()) {}
  Operand(const Context& context, std::size_t count, Precision precision)
      : context_(&context),
        count_(count),
        copy_(precision == Precision::kBf16 ? context.array<std::uint16_t>(count) : nullptr) {}

  /// Makes the copy, and returns what to read.
  const void* refresh(const float* tensor) const {
    if (copy_) narrow(context_->stream(), copy_.get(), tensor, count_);
    return current(tensor);
  }
  /// What to read, if the tensor has not changed since `refresh`.
  const void* current(const float* tensor) const {
    return copy_ ? static_cast<const void*>(copy_.get()) : tensor;
  }
  /// Calls produce(where to write), and brings the result into the tensor.
  template <class Produce>
  void write(float* tensor, const Produce& produce) const {
    produce(copy_ ? static_cast<void*>(copy_.get()) : tensor);
    if (copy_) widen(context_->stream(), tensor, copy_.get(), count_);
  }

 private:
  const Context* context_;
  std::size_t count_;
  DeviceArray<std::uint16_t> copy_;
};

/// The bias and activation that follow a product, over output[rows, columns].
class BiasStage {
 public:
  BiasStage(const Context& context, std::size_t rows, int columns, bool relu)
      : context_(&context),
        rows_(rows),
        columns_(columns),
        relu_(relu),
        scratch_(context.array<float>(bias_scratch_size(rows, columns))) {}

  void forward(const LayerTensors& t) const {
    add_bias(context_->stream(), t.output, t.bias, rows_, columns_, relu_);
  }
  /// Leaves the product's gradient in `output_gradient`.
  void backward(const LayerTensors& t) const {
    bias_backward(context_->stream(), t.bias_gradient, t.output_gradient,
                  relu_ ? t.output : nullptr, rows_, columns_, scratch_.get());
  }

 private:
  const Context* context_;
  std::size_t rows_;
  int columns_;
  bool relu_;
  DeviceArray<float> scratch_;
};

}  // namespace easgd::kernels::cuda
