#pragma once

// oneDNN's passes of a convolution. It wants filters in a blocked layout, so each step copies them.

#include "kernels/cpu/primitive.h"

namespace easgd::kernels::cpu {

class ConvForward {
 public:
  ConvForward(const Conv2d& shape, Precision precision);

  void take(const float* weight) { filters_ = weight_.refresh(weight); }
  /// With the weight that was last taken.
  void run(const float* input, const float* bias, float* output) {
    pass_.run({input_.refresh(input), filters_, bias, output});
  }

 private:
  Primitive pass_;
  Operand input_;
  Operand weight_;
  const void* filters_ = nullptr;
};

class ConvBackward {
 public:
  ConvBackward(const Conv2d& shape, Precision precision);

  /// The output's gradient is one that has already passed the ReLU.
  void run(const LayerTensors& tensors);

 private:
  Primitive to_input_;
  Primitive to_weights_;
  Operand input_;
  Operand weight_;
  Operand gradient_;
  dnnl::memory blocked_gradient_;
  Primitive unblock_;
};

}  // namespace easgd::kernels::cpu
