#include <algorithm>
#include <cmath>

#include "kernels/dropout_mask.h"
#include "kernels/reference/reference.h"

namespace easgd::kernels::reference {
namespace {

/// Calls visit(row, y, x, pixel) for each output pixel.
template <class Shape, class Visit>
void each_output_pixel(const Shape& s, Visit visit) {
  int pixel = 0;
  for (int row = 0; row < s.rows; ++row) {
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
  const int outputs = s.rows * s.y.output * s.x.output * s.filters;
  for (int i = 0; i < outputs; ++i) t.output[i] = t.bias[i % s.filters];
  each_product(s, [&](int out, int in, int w) { t.output[out] += t.input[in] * t.weight[w]; });
  for (int i = 0; s.relu && i < outputs; ++i) t.output[i] = std::max(t.output[i], 0.0F);
}

void backward(const Conv2d& s, const LayerTensors& t) {
  std::fill_n(t.weight_gradient, s.filters * s.y.window * s.x.window * s.channels, 0.0F);
  std::fill_n(t.bias_gradient, s.filters, 0.0F);
  if (t.input_gradient != nullptr) {
    std::fill_n(t.input_gradient, s.rows * s.y.input * s.x.input * s.channels, 0.0F);
  }
  for (int i = 0; i < s.rows * s.y.output * s.x.output * s.filters; ++i) {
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
  return {s.rows, point, point, s.inputs, s.outputs, s.relu};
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
  std::fill_n(t.input_gradient, s.rows * s.y.input * s.x.input * s.channels, 0.0F);
  each_maximum(s, t.input,
               [&](int out, int in) { t.input_gradient[in] += t.output_gradient[out]; });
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

void softmax_cross_entropy(const Loss& loss) {
  for (std::ptrdiff_t row = 0; row < loss.rows; ++row) {
    const float* logits = loss.logits + row * loss.classes;
    const float* best = std::max_element(logits, logits + loss.classes);
    const int label = loss.labels[row];
    double sum = 0;
    for (int c = 0; c < loss.classes; ++c) sum += std::exp(double{logits[c]} - *best);
    for (int c = 0; c < loss.classes; ++c) {
      const double probability = std::exp(double{logits[c]} - *best) / sum;
      loss.gradient[row * loss.classes + c] =
          static_cast<float>((probability - (c == label ? 1 : 0)) / loss.rows);
    }
    *loss.loss_sum += std::log(sum) + *best - logits[label];
    *loss.correct += best - logits == label ? 1 : 0;
  }
}

}  // namespace easgd::kernels::reference
