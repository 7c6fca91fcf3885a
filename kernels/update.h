#pragma once

#include <array>
#include <cstddef>
#include <variant>

namespace easgd::kernels {

// In each rule x is a weight, g its gradient and s0, s1 its slots.

/// x -= rate * g
struct Sgd {};

/// s0 += g²; x -= rate * g / √s0
struct Adagrad {};

/// s0 = β1 s0 + (1 - β1) g; s1 = β2 s1 + (1 - β2) g²; x -= rate * s0 / (√s1 + ε).
/// The caller folds the bias correction into the rate.
struct Adam {
  float beta1;
  float beta2;
  float epsilon;
};

/// Leaves x alone, for a pass that does only the elastic part.
struct NoRule {};

using Rule = std::variant<NoRule, Sgd, Adagrad, Adam>;

/// What a pass does with the staging buffer after the rule has moved x.
struct ElasticPass {
  bool apply = false;     ///< x -= staging
  bool snapshot = false;  ///< then staging = x
};

/// One pass over `count` weights. Every pointer is to device memory, the rate too, so that a
/// recorded step can be replayed with another value.
struct Update {
  Rule rule;
  std::size_t count = 0;
  float* weights = nullptr;
  const float* gradients = nullptr;
  std::array<float*, 2> slots{};
  const float* rate = nullptr;
  float* staging = nullptr;
  ElasticPass elastic;
};

}  // namespace easgd::kernels
