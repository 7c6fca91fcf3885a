#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <variant>

namespace easgd::kernels {

/// Of products and convolutions. Weights, gradients and all else are always float32.
enum class Precision { kFp32, kTf32, kBf16 };

/// output[batch_size, outputs] = input[batch_size, inputs] · weight[outputs, inputs]ᵀ + bias
struct Dense {
  int batch_size;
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

/// Cross-correlation. Images are [batch_size, y, x, channels]; the weight is [filters, y, x,
/// channels].
struct Conv2d {
  int batch_size;
  Axis y;
  Axis x;
  int channels;
  int filters;
  bool relu;
};

/// Images are [batch_size, y, x, channels]. The gradient goes to a window's first maximum.
struct MaxPool {
  int batch_size;
  Axis y;
  Axis x;
  int channels;
};

/// Images are [batch_size, y, x, channels]. Padding does not count towards a mean.
struct AveragePool {
  int batch_size;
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

/// Three layers in a row, run as one so that the convolution's large output is read only once.
struct ConvBlock {
  Conv2d conv;
  MaxPool pool;
  std::array<Dropout, 2> dropouts{};  ///< One whose rate is 0 does nothing.
};

/// GELU is the exact one, with the error function.
enum class Curve { kSigmoid, kTanh, kGelu, kSilu, kElu, kLeakyRelu };

struct Activation {
  std::size_t count;
  Curve curve;
  float slope;  ///< The leaky ReLU's, below zero.
};

/// Standardises each column of [rows, channels], then applies weight and bias. In training it uses
/// the batch's statistics, and moves the running ones: r = momentum * r + (1 - momentum) * batch's,
/// with the unbiased variance. Otherwise it uses the running ones, and has no backward pass.
struct BatchNorm {
  int rows;
  int channels;
  float epsilon;
  float momentum;
  bool training;
};

/// Standardises each row of [rows, width], then applies weight and bias.
struct LayerNorm {
  int rows;
  int width;
  float epsilon;
};

/// output[bag] = the sum or the mean of the weight's rows ids[bag, ...]. The weight's gradient is
/// by rows: one row of it for each id. If it is `weighted`, the input has a factor for each id,
/// which gets no gradient, and a mean divides by their sum.
struct Embedding {
  static constexpr std::uint32_t kNoId = 0xffffffff;  ///< Adds nothing, and is not counted.
  int bags;
  int ids_a_bag;
  int width;
  bool mean;
  bool weighted = false;
};

/// output[row] = the sum over pairs i < j of input[row, i, :] · input[row, j, :], where the input
/// is [rows, fields, width]. That is a factorization machine, or with two fields a dot product.
struct PairwiseDots {
  int rows;
  int fields;
  int width;
};

/// output[row, c] = input[row, 0, c] * input[row, 1, c], where the input is [rows, 2, width].
struct Multiply {
  int rows;
  int width;
};

using LayerShape = std::variant<Dense, Conv2d, MaxPool, AveragePool, Relu, Dropout, Activation,
                                BatchNorm, LayerNorm, Embedding, ConvBlock, PairwiseDots, Multiply>;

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
  float* running_mean = nullptr;
  float* running_variance = nullptr;
  const std::uint32_t* ids = nullptr;
};

/// A layer prepared for one shape. Neither pass allocates, and both overwrite their results.
class Layer {
 public:
  virtual ~Layer() = default;
  virtual void forward(const LayerTensors& tensors) = 0;
  /// Follows a `forward` with the same tensors.
  virtual void backward(const LayerTensors& tensors) = 0;
};

/// to[r, c] = from[r, c], or += with `add`, where each matrix has rows of its own length.
struct Block {
  std::size_t rows;
  std::size_t columns;
  const float* from;
  std::size_t from_stride;
  float* to;
  std::size_t to_stride;
  bool add = false;
};

enum class LossKind {
  kSoftmax,  ///< Cross-entropy over a logit for each class.
  kBinary,   ///< Cross-entropy over one logit, that of class 1.
  kSquared,  ///< (output - target)², where a label holds the bits of its float target.
};

/// Over logits[batch_size, classes]; `classes` is 1 but for softmax. Pointers are to device memory.
struct Loss {
  int batch_size;
  int classes;
  const float* logits;
  const std::int32_t* labels;
  float* gradient;   ///< Receives the gradient of the mean loss.
  double* loss_sum;  ///< Gains each row's loss.
  double* correct;   ///< Gains 1 for each row whose likeliest class is its label; NaN if squared.
  LossKind kind = LossKind::kSoftmax;
  // Row r's are at r * stride, as in a batch's samples.
  std::size_t stride = 0;
  const float* weights = nullptr;  ///< If set, they multiply each row's loss.
  /// If set, they take the place of the labels of one output, and `correct` is left alone. A row
  /// whose target is NaN has no loss.
  const float* targets = nullptr;
  float scale = 1;  ///< Multiplies every row's loss.

  constexpr float weight_of(std::size_t row) const {
    return weights != nullptr ? scale * weights[row * stride] : scale;
  }
};

}  // namespace easgd::kernels
