#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <variant>

namespace easgd::kernels {

// In each rule x is a weight, g its gradient and s0, s1, s2 its slots.

/// Leaves x alone, for a pass that does only the rest.
struct NoRule {
  static constexpr int kSlots = 0;
};

/// x -= rate * g
struct Sgd {
  static constexpr int kSlots = 0;
};

/// s0 = momentum * s0 + g; x -= rate * s0, or with `nesterov`, rate * (g + momentum * s0)
struct Momentum {
  static constexpr int kSlots = 1;
  float momentum;
  bool nesterov;
};

/// s0 += g²; x -= rate * g / √s0
struct Adagrad {
  static constexpr int kSlots = 1;
};

/// s0 = decay * s0 + (1 - decay) g²; s1 = momentum * s1 + rate * g / √(s0 + ε); x -= s1.
/// Centered, s2 is the same running mean of g, and s0 - s2² stands under the root.
template <bool Centered>
struct RmsProp {
  static constexpr int kSlots = Centered ? 3 : 2;
  float decay;
  float momentum;
  float epsilon;
};

/// s0 = β1 s0 + (1 - β1) g; s1 = β2 s1 + (1 - β2) g²; x -= rate * s0 / (√s1 + ε).
/// The caller folds the bias correction into the rate.
struct Adam {
  static constexpr int kSlots = 2;
  float beta1;
  float beta2;
  float epsilon;
};

/// n = s0 + g²; s1 += g + 2 shrinkage x - (n^power - s0^power) x / rate; s0 = n;
/// x = (clamp(s1, ±l1) - s1) / (n^power / rate + 2 l2)
struct Ftrl {
  static constexpr int kSlots = 2;
  float power;
  float l1;
  float l2;
  float shrinkage;
};

using Rule =
    std::variant<NoRule, Sgd, Momentum, Adagrad, RmsProp<false>, RmsProp<true>, Adam, Ftrl>;

/// What may change with each step.
struct Rates {
  float rate = 0;
  float decay = 0;  ///< x -= decay * x, before the rule.
};

/// What a pass does with the staging buffer after the rule has moved x.
struct ElasticPass {
  bool apply = false;     ///< x -= staging
  bool snapshot = false;  ///< then staging = x
};

/// Nesterov's momentum around any rule, if `velocity` is set. Where the rule would subtract s:
/// v = momentum * v - s; x += momentum * v - s. So x is the point at which the next gradient is
/// taken, and a snapshot takes the iterate itself, x - momentum * v.
struct Lookahead {
  float* velocity = nullptr;
  float momentum = 0;
};

/// Says that row `position` of a gradient belongs to row `row` of a table.
struct RowUse {
  static constexpr std::uint32_t kUnused = 0xffffffff;
  std::uint32_t row;
  std::uint32_t position;
};

/// The rows that an update touches, if `uses` is set. They are sorted by row, and the gradients of
/// a repeated row are summed in their order.
struct Rows {
  const RowUse* uses = nullptr;
  std::size_t width = 0;
};

/// One pass over `count` weights, or over `count` uses of a table's rows; that has no elastic part.
/// Every pointer is to device memory.
struct Update {
  Rule rule;
  std::size_t count = 0;
  float* weights = nullptr;
  const float* gradients = nullptr;
  std::array<float*, 3> slots{};
  Rates rates;
  float* staging = nullptr;
  ElasticPass elastic;
  /// Overrides `rates`, so that a recorded step can be replayed with others.
  const Rates* live_rates = nullptr;
  Lookahead lookahead;
  Rows rows;
};

/// out[use.position] = table[use.row], for rows of `rows.width`. Every pointer is to device memory.
struct Gather {
  std::size_t count = 0;
  const float* table = nullptr;
  Rows rows;
  float* out = nullptr;
};

/// g = (g + rho * (x - center) + l2 * x) * multiplier * min(1, limit / √*squared_norm).
/// A term whose pointer is null is left out. Every pointer is to device memory.
struct GradientPass {
  std::size_t count = 0;
  float* gradients = nullptr;
  float multiplier = 1;
  const float* weights = nullptr;
  float l2 = 0;
  const float* center = nullptr;
  float rho = 0;
  const double* squared_norm = nullptr;
  float limit = 0;
};

}  // namespace easgd::kernels
