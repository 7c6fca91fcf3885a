// Layers that multiply features with each other.

#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/cpu/layers.h"
#include "kernels/widths.h"

namespace easgd::kernels::cpu {
namespace {

class PairwiseDotsLayer final : public Layer {
 public:
  explicit PairwiseDotsLayer(const PairwiseDots& s)
      : rows_(s.rows), fields_(s.fields), width_(s.width), sums_(rows_ * width_), dots_(width_) {}

  // Each field meets the sum of those before it, which cancels nothing as squares would.
  void forward(const LayerTensors& t) override {
    with_width(width_, [&](auto width) {
      const float* field = t.input;
      float* dots = dots_.data();
      for (std::size_t row = 0; row < rows_; ++row) {
        float* sum = &sums_[row * width];
        std::fill_n(sum, width_, 0.0F);
        std::fill_n(dots, width_, 0.0F);
        for (std::size_t i = 0; i < fields_; ++i, field += width) {
#pragma omp simd
          for (std::size_t c = 0; c < std::size_t{width}; ++c) {
            dots[c] += sum[c] * field[c];
            sum[c] += field[c];
          }
        }
        t.output[row] = std::reduce(dots, dots + width);
      }
    });
  }

  void backward(const LayerTensors& t) override {
    with_width(width_, [&](auto width) {
      const float* field = t.input;
      float* out = t.input_gradient;
      for (std::size_t row = 0; row < rows_; ++row) {
        const float gradient = t.output_gradient[row];
        const float* sum = &sums_[row * width];
        for (std::size_t i = 0; i < fields_; ++i, field += width, out += width) {
#pragma omp simd
          for (std::size_t c = 0; c < std::size_t{width}; ++c)
            out[c] = gradient * (sum[c] - field[c]);
        }
      }
    });
  }

 private:
  std::size_t rows_;
  std::size_t fields_;
  std::size_t width_;
  std::vector<float> sums_;  ///< Of each row's fields.
  std::vector<float> dots_;
};

class MultiplyLayer final : public Layer {
 public:
  explicit MultiplyLayer(const Multiply& s) : rows_(s.rows), width_(s.width) {}

  void forward(const LayerTensors& t) override {
    for (std::size_t at = 0; at < rows_ * width_; at += width_)
      multiply(t.output + at, t.input + 2 * at, t.input + 2 * at + width_);
  }

  void backward(const LayerTensors& t) override {
    for (std::size_t at = 0; at < rows_ * width_; at += width_) {
      multiply(t.input_gradient + 2 * at, t.output_gradient + at, t.input + 2 * at + width_);
      multiply(t.input_gradient + 2 * at + width_, t.output_gradient + at, t.input + 2 * at);
    }
  }

 private:
  void multiply(float* out, const float* a, const float* b) const {
#pragma omp simd
    for (std::size_t c = 0; c < width_; ++c) out[c] = a[c] * b[c];
  }

  std::size_t rows_;
  std::size_t width_;
};

}  // namespace

std::unique_ptr<Layer> make_layer(const PairwiseDots& shape) {
  return std::make_unique<PairwiseDotsLayer>(shape);
}

std::unique_ptr<Layer> make_layer(const Multiply& shape) {
  return std::make_unique<MultiplyLayer>(shape);
}

}  // namespace easgd::kernels::cpu
