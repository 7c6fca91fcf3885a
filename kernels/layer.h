#pragma once

#include <cstddef>
#include <cstdint>
#include <variant>

namespace easgd::kernels {

/// output[rows, outputs] = input[rows, inputs] · weight[outputs, inputs]ᵀ + bias
struct Dense {
  int rows;
  int inputs;
  int outputs;
  bool relu;
};

/// How a window slides along one axis. It starts `pad` cells before the input.
struct Axis {
  int input;
  int output;
  int window;
  int stride;
  int pad;

  /// Cells that the last window reads beyond the input.
  int pad_after() const {
    const int beyond = (output - 1) * stride + window - pad - input;
    return beyond > 0 ? beyond : 0;
  }
};

/// Cross-correlation. Images are [rows, y, x, channels]; the weight is [filters, y, x, channels].
struct Conv2d {
  int rows;
  Axis y;
  Axis x;
  int channels;
  int filters;
  bool relu;
};

/// Images are [rows, y, x, channels]. The gradient goes to a window's first maximum.
struct MaxPool {
  int rows;
  Axis y;
  Axis x;
  int channels;
};

struct Relu {
  std::size_t count;
};

/// Zeroes the cells that `dropout_keeps` rejects and scales the others by 1 / (1 - rate).
struct Dropout {
  std::size_t count;
  float rate;
  std::uint64_t salt;  ///< Added to the step's key, so that layers draw different masks.
};

using LayerShape = std::variant<Dense, Conv2d, MaxPool, Relu, Dropout>;

/// Device pointers. A layer ignores those it has no use for.
struct LayerTensors {
  const float* input = nullptr;
  float* output = nullptr;
  const float* weight = nullptr;
  const float* bias = nullptr;
  const std::uint64_t* random_key = nullptr;
  float* output_gradient = nullptr;  ///< `backward` may overwrite it.
  float* input_gradient = nullptr;   ///< Null when nobody needs it; only for layers with weights.
  float* weight_gradient = nullptr;
  float* bias_gradient = nullptr;
};

/// A layer prepared for one shape. Neither pass allocates, and both overwrite their results.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void forward(const LayerTensors& tensors) = 0;
  /// Follows a `forward` with the same tensors.
  virtual void backward(const LayerTensors& tensors) = 0;
};

/// Softmax cross-entropy over logits[rows, classes]. Pointers are to device memory.
struct Loss {
  int rows;
  int classes;
  const float* logits;
  const std::int32_t* labels;
  float* gradient;   ///< Receives the gradient of the mean loss.
  double* loss_sum;  ///< Gains each row's loss.
  double* correct;   ///< Gains 1 for each row whose first maximum is its label.
};

}  // namespace easgd::kernels
