#include <algorithm>
#include <cmath>
#include <numbers>
#include <vector>

#include "kernels/dropout_mask.h"
#include "kernels/reference/reference.h"

namespace easgd::kernels::reference {
namespace {

/// Calls visit(row, y, x, pixel) for each output pixel.
template <class Shape, class Visit>
void each_output_pixel(const Shape& s, Visit visit) {
  int pixel = 0;
  for (int row = 0; row < s.batch_size; ++row) {
    for (int y = 0; y < s.y.output; ++y) {
      for (int x = 0; x < s.x.output; ++x) visit(row, y, x, pixel++);
    }
  }
}

/// Calls visit(input pixel, tap) for each cell of a window that lies inside the image.
template <class Shape, class Visit>
void each_tap(const Shape& s, int row, int y, int x, Visit visit) {
  for (int tap = 0; tap < s.y.window * s.x.window; ++tap) {
    const int in_y = y * s.y.stride - s.y.pad + tap / s.x.window;
    const int in_x = x * s.x.stride - s.x.pad + tap % s.x.window;
    if (in_y < 0 || in_y >= s.y.input || in_x < 0 || in_x >= s.x.input) continue;
    visit((row * s.y.input + in_y) * s.x.input + in_x, tap);
  }
}

/// Calls visit(output, input, weight), each an index, for every product that a convolution sums.
template <class Visit>
void each_product(const Conv2d& s, Visit visit) {
  const int taps = s.y.window * s.x.window;
  each_output_pixel(s, [&](int row, int y, int x, int out) {
    each_tap(s, row, y, x, [&](int in, int tap) {
      for (int f = 0; f < s.filters; ++f) {
        for (int c = 0; c < s.channels; ++c) {
          visit(out * s.filters + f, in * s.channels + c, (f * taps + tap) * s.channels + c);
        }
      }
    });
  });
}

void forward(const Conv2d& s, const LayerTensors& t) {
  const int outputs = s.batch_size * s.y.output * s.x.output * s.filters;
  for (int i = 0; i < outputs; ++i) t.output[i] = t.bias[i % s.filters];
  each_product(s, [&](int out, int in, int w) { t.output[out] += t.input[in] * t.weight[w]; });
  for (int i = 0; s.relu && i < outputs; ++i) t.output[i] = std::max(t.output[i], 0.0F);
}

void backward(const Conv2d& s, const LayerTensors& t) {
  std::fill_n(t.weight_gradient, s.filters * s.y.window * s.x.window * s.channels, 0.0F);
  std::fill_n(t.bias_gradient, s.filters, 0.0F);
  if (t.input_gradient != nullptr) {
    std::fill_n(t.input_gradient, s.batch_size * s.y.input * s.x.input * s.channels, 0.0F);
  }
  for (int i = 0; i < s.batch_size * s.y.output * s.x.output * s.filters; ++i) {
    if (s.relu && t.output[i] <= 0) t.output_gradient[i] = 0;
    t.bias_gradient[i % s.filters] += t.output_gradient[i];
  }
  each_product(s, [&](int out, int in, int w) {
    t.weight_gradient[w] += t.output_gradient[out] * t.input[in];
    if (t.input_gradient != nullptr) t.input_gradient[in] += t.output_gradient[out] * t.weight[w];
  });
}

/// A dense layer is a convolution of an image with one pixel.
Conv2d as_convolution(const Dense& s) {
  const Axis point{.input = 1, .output = 1, .window = 1, .stride = 1, .pad = 0};
  return {s.batch_size, point, point, s.inputs, s.outputs, s.relu};
}

void forward(const Dense& s, const LayerTensors& t) { forward(as_convolution(s), t); }
void backward(const Dense& s, const LayerTensors& t) { backward(as_convolution(s), t); }

/// Calls visit(output, input) with the index of each output and of its window's first maximum.
template <class Visit>
void each_maximum(const MaxPool& s, const float* input, Visit visit) {
  each_output_pixel(s, [&](int row, int y, int x, int out) {
    for (int c = 0; c < s.channels; ++c) {
      int best = -1;
      each_tap(s, row, y, x, [&](int in, int /*tap*/) {
        const int cell = in * s.channels + c;
        if (best < 0 || input[cell] > input[best]) best = cell;
      });
      visit(out * s.channels + c, best);
    }
  });
}

void forward(const MaxPool& s, const LayerTensors& t) {
  each_maximum(s, t.input, [&](int out, int in) { t.output[out] = t.input[in]; });
}

void backward(const MaxPool& s, const LayerTensors& t) {
  std::fill_n(t.input_gradient, s.batch_size * s.y.input * s.x.input * s.channels, 0.0F);
  each_maximum(s, t.input,
               [&](int out, int in) { t.input_gradient[in] += t.output_gradient[out]; });
}

/// Calls visit(output, input, the input's share) for every cell of every window.
template <class Visit>
void each_share(const AveragePool& s, Visit visit) {
  each_output_pixel(s, [&](int row, int y, int x, int out) {
    float cells = 0;
    each_tap(s, row, y, x, [&](int /*in*/, int /*tap*/) { ++cells; });
    each_tap(s, row, y, x, [&](int in, int /*tap*/) {
      for (int c = 0; c < s.channels; ++c)
        visit(out * s.channels + c, in * s.channels + c, 1 / cells);
    });
  });
}

void forward(const AveragePool& s, const LayerTensors& t) {
  std::fill_n(t.output, s.batch_size * s.y.output * s.x.output * s.channels, 0.0F);
  each_share(s, [&](int out, int in, float share) { t.output[out] += share * t.input[in]; });
}

void backward(const AveragePool& s, const LayerTensors& t) {
  std::fill_n(t.input_gradient, s.batch_size * s.y.input * s.x.input * s.channels, 0.0F);
  each_share(s, [&](int out, int in, float share) {
    t.input_gradient[in] += share * t.output_gradient[out];
  });
}

double curve_at(const Activation& s, double x) {
  switch (s.curve) {
    case Curve::kSigmoid:
      return 1 / (1 + std::exp(-x));
    case Curve::kTanh:
      return std::tanh(x);
    case Curve::kGelu:
      return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
    case Curve::kSilu:
      return x / (1 + std::exp(-x));
    case Curve::kElu:
      return x > 0 ? x : std::expm1(x);
    case Curve::kLeakyRelu:
      break;
  }
  return x > 0 ? x : s.slope * x;
}

void forward(const Activation& s, const LayerTensors& t) {
  for (std::size_t i = 0; i < s.count; ++i)
    t.output[i] = static_cast<float>(curve_at(s, t.input[i]));
}

/// The slope from the left, by a difference, so that it shares no formula with the fast ones.
void backward(const Activation& s, const LayerTensors& t) {
  constexpr double kStep = 1e-7;
  for (std::size_t i = 0; i < s.count; ++i) {
    const double slope = (curve_at(s, t.input[i]) - curve_at(s, t.input[i] - kStep)) / kStep;
    t.input_gradient[i] = static_cast<float>(slope * t.output_gradient[i]);
  }
}

/// Cells of a matrix that are standardised together: a row or a column.
struct Line {
  Line(const float* input, int first, int count, int stride, float epsilon) {
    for (int i = 0; i < count; ++i) cells.push_back(first + i * stride);
    for (const int cell : cells) mean += double{input[cell]} / count;
    for (const int cell : cells) variance += std::pow(input[cell] - mean, 2) / count;
    deviation = std::sqrt(variance + epsilon);
  }

  void forward(int columns, const LayerTensors& t) const {
    for (const int i : cells) {
      t.output[i] = static_cast<float>((t.input[i] - mean) / deviation * t.weight[i % columns] +
                                       t.bias[i % columns]);
    }
  }

  void backward(int columns, const LayerTensors& t) const {
    const auto standard = [&](int i) { return (t.input[i] - mean) / deviation; };
    const auto weighted = [&](int i) { return t.output_gradient[i] * t.weight[i % columns]; };
    double plain = 0;
    double along = 0;
    for (const int i : cells) {
      t.bias_gradient[i % columns] += t.output_gradient[i];
      t.weight_gradient[i % columns] += static_cast<float>(t.output_gradient[i] * standard(i));
      plain += weighted(i) / static_cast<double>(cells.size());
      along += weighted(i) * standard(i) / static_cast<double>(cells.size());
    }
    if (t.input_gradient == nullptr) return;
    for (const int i : cells)
      t.input_gradient[i] =
          static_cast<float>((weighted(i) - plain - standard(i) * along) / deviation);
  }

  std::vector<int> cells;
  double mean = 0;
  double variance = 0;
  double deviation = 0;
};

void forward(const BatchNorm& s, const LayerTensors& t) {
  for (int c = 0; c < s.channels; ++c) {
    Line line(t.input, c, s.rows, s.channels, s.epsilon);
    float& mean = t.running_mean[c];
    float& variance = t.running_variance[c];
    if (s.training) {
      const double unbiased = line.variance * s.rows / std::max(s.rows - 1, 1);
      mean = static_cast<float>(s.momentum * mean + (1 - s.momentum) * line.mean);
      variance = static_cast<float>(s.momentum * variance + (1 - s.momentum) * unbiased);
    } else {
      line.mean = mean;
      line.deviation = std::sqrt(std::max(variance, 0.0F) + s.epsilon);
    }
    line.forward(s.channels, t);
  }
}

void backward(const BatchNorm& s, const LayerTensors& t) {
  for (int c = 0; c < s.channels; ++c) {
    t.weight_gradient[c] = t.bias_gradient[c] = 0;
    Line(t.input, c, s.rows, s.channels, s.epsilon).backward(s.channels, t);
  }
}

void forward(const LayerNorm& s, const LayerTensors& t) {
  for (int row = 0; row < s.rows; ++row)
    Line(t.input, row * s.width, s.width, 1, s.epsilon).forward(s.width, t);
}

void backward(const LayerNorm& s, const LayerTensors& t) {
  std::fill_n(t.weight_gradient, s.width, 0.0F);
  std::fill_n(t.bias_gradient, s.width, 0.0F);
  for (int row = 0; row < s.rows; ++row)
    Line(t.input, row * s.width, s.width, 1, s.epsilon).backward(s.width, t);
}

/// What the id at `use` counts for in its bag.
float share_of(const Embedding& s, const LayerTensors& t, int use) {
  const auto weight_of = [&](int each) {
    return t.ids[each] == Embedding::kNoId ? 0 : s.weighted ? t.input[each] : 1;
  };
  float total = 0;
  for (int i = 0; i < s.ids_a_bag; ++i) total += weight_of(use - use % s.ids_a_bag + i);
  return !s.mean ? weight_of(use) : total != 0 ? weight_of(use) / total : 0;
}

void forward(const Embedding& s, const LayerTensors& t) {
  std::fill_n(t.output, s.bags * s.width, 0.0F);
  for (int use = 0; use < s.bags * s.ids_a_bag; ++use) {
    for (int c = 0; t.ids[use] != Embedding::kNoId && c < s.width; ++c) {
      t.output[use / s.ids_a_bag * s.width + c] +=
          share_of(s, t, use) * t.weight[t.ids[use] * s.width + c];
    }
  }
}

void backward(const Embedding& s, const LayerTensors& t) {
  for (int use = 0; use < s.bags * s.ids_a_bag; ++use) {
    for (int c = 0; c < s.width; ++c) {
      t.weight_gradient[use * s.width + c] =
          share_of(s, t, use) * t.output_gradient[use / s.ids_a_bag * s.width + c];
    }
  }
}

/// Calls visit(row, a, b) with the input's cells that each product of a pair takes.
template <class Visit>
void each_pair(const PairwiseDots& s, const Visit& visit) {
  for (int row = 0; row < s.rows; ++row) {
    for (int i = row * s.fields; i < (row + 1) * s.fields; ++i) {
      for (int j = i + 1; j < (row + 1) * s.fields; ++j) {
        for (int c = 0; c < s.width; ++c) visit(row, i * s.width + c, j * s.width + c);
      }
    }
  }
}

void forward(const PairwiseDots& s, const LayerTensors& t) {
  std::fill_n(t.output, s.rows, 0.0F);
  each_pair(s, [&](int row, int a, int b) { t.output[row] += t.input[a] * t.input[b]; });
}

void backward(const PairwiseDots& s, const LayerTensors& t) {
  std::fill_n(t.input_gradient, s.rows * s.fields * s.width, 0.0F);
  each_pair(s, [&](int row, int a, int b) {
    t.input_gradient[a] += t.output_gradient[row] * t.input[b];
    t.input_gradient[b] += t.output_gradient[row] * t.input[a];
  });
}

void forward(const Multiply& s, const LayerTensors& t) {
  for (int i = 0; i < s.rows * s.width; ++i) {
    const int first = i + i / s.width * s.width;
    t.output[i] = t.input[first] * t.input[first + s.width];
  }
}

void backward(const Multiply& s, const LayerTensors& t) {
  for (int i = 0; i < s.rows * s.width; ++i) {
    const int first = i + i / s.width * s.width;
    t.input_gradient[first] = t.output_gradient[i] * t.input[first + s.width];
    t.input_gradient[first + s.width] = t.output_gradient[i] * t.input[first];
  }
}

void forward(const Relu& s, const LayerTensors& t) {
  for (std::size_t i = 0; i < s.count; ++i) t.output[i] = std::max(t.input[i], 0.0F);
}

void backward(const Relu& s, const LayerTensors& t) {
  for (std::size_t i = 0; i < s.count; ++i) {
    t.input_gradient[i] = t.output[i] > 0 ? t.output_gradient[i] : 0;
  }
}

void drop(const Dropout& s, std::uint64_t key, const float* in, float* out) {
  for (std::uint32_t i = 0; i < s.count; ++i) {
    out[i] = dropout_keeps(key + s.salt, i, dropout_threshold(s.rate)) ? in[i] / (1 - s.rate) : 0;
  }
}

void forward(const Dropout& s, const LayerTensors& t) { drop(s, *t.random_key, t.input, t.output); }

void backward(const Dropout& s, const LayerTensors& t) {
  drop(s, *t.random_key, t.output_gradient, t.input_gradient);
}

std::vector<float> convolved(const Conv2d& s, LayerTensors t) {
  std::vector<float> images(static_cast<std::size_t>(s.batch_size) * s.y.output * s.x.output *
                            s.filters);
  t.output = images.data();
  forward(s, t);
  return images;
}

void forward(const ConvBlock& s, const LayerTensors& t) {
  forward(s.pool, {.input = convolved(s.conv, t).data(), .output = t.output});
  for (const Dropout& each : s.dropouts) drop(each, *t.random_key, t.output, t.output);
}

void backward(const ConvBlock& s, LayerTensors t) {
  for (const Dropout& each : s.dropouts)
    drop(each, *t.random_key, t.output_gradient, t.output_gradient);
  std::vector<float> images = convolved(s.conv, t);
  std::vector<float> gradient(images.size());
  backward(s.pool, {.input = images.data(),
                    .output_gradient = t.output_gradient,
                    .input_gradient = gradient.data()});
  t.output = images.data();
  t.output_gradient = gradient.data();
  backward(s.conv, t);
}

class PlainLayer final : public Layer {
 public:
  explicit PlainLayer(const LayerShape& shape) : shape_(shape) {}

  void forward(const LayerTensors& tensors) override {
    std::visit([&](const auto& shape) { reference::forward(shape, tensors); }, shape_);
  }
  void backward(const LayerTensors& tensors) override {
    std::visit([&](const auto& shape) { reference::backward(shape, tensors); }, shape_);
  }

 private:
  LayerShape shape_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const LayerShape& shape) {
  return std::make_unique<PlainLayer>(shape);
}

}  // namespace easgd::kernels::reference
