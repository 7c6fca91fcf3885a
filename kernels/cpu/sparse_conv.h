#pragma once

#include <cstdint>
#include <functional>
#include <vector>

#include "kernels/layer.h"

namespace easgd::kernels::cpu {

/// A convolution's backward pass from only those output gradients that are not zero. Behind a max
/// pool at least three quarters are, and a ReLU and dropout leave fewer still.
class SparseConvBackward {
 public:
  struct Term {
    std::uint32_t offset;  ///< Of the floats that `value` multiplies.
    float value;
  };

  /// What one thread needs for one image at a time, which stays in its cache.
  struct Workspace {
    std::vector<float> image;  ///< With its padding.
    std::vector<float> image_gradient;
    std::vector<float> output_gradient;
    std::vector<float> sums;  ///< Of the weight's gradient, and then of the bias's.
    std::vector<Term> by_position;
    std::vector<std::uint32_t> position_ends;
    std::vector<Term> by_filter;  ///< Room for every position, for each.
    std::vector<std::uint32_t> filter_counts;
  };

  static bool suits(const Conv2d& shape);
  explicit SparseConvBackward(const Conv2d& shape);

  /// Gives one image's output gradient, past the ReLU. It may write that into `room`.
  using Gradients = std::function<const float*(std::size_t image, float* room)>;
  /// Does the whole pass, unless too few gradients are zero; says which.
  bool run(const LayerTensors& tensors, const Gradients& gradient_of);

 private:
  Conv2d shape_;
  std::vector<Workspace> workspaces_;
};

}  // namespace easgd::kernels::cpu
