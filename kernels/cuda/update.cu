#include <cmath>
#include <type_traits>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

/// One weight, its gradient and its slots.
struct Cell {
  float x;
  float g;
  float rate;
  float& first;
  float& second;
  float& third;
};

// A descent is what a rule subtracts from the weight.

__device__ inline float descent(Sgd /*rule*/, Cell c) { return c.rate * c.g; }

__device__ inline float descent(Momentum rule, Cell c) {
  c.first = rule.momentum * c.first + c.g;
  return c.rate * (rule.nesterov ? c.g + rule.momentum * c.first : c.first);
}

__device__ inline float descent(Adagrad /*rule*/, Cell c) {
  c.first += c.g * c.g;
  return c.rate * c.g / sqrtf(c.first);
}

template <bool Centered>
__device__ inline float descent(RmsProp<Centered> rule, Cell c) {
  c.first = rule.decay * c.first + (1 - rule.decay) * c.g * c.g;
  if constexpr (Centered) c.third = rule.decay * c.third + (1 - rule.decay) * c.g;
  const float spread = Centered ? fmaxf(c.first - c.third * c.third, 0) : c.first;
  c.second = rule.momentum * c.second + c.rate * c.g / sqrtf(spread + rule.epsilon);
  return c.second;
}

__device__ inline float descent(Adam rule, Cell c) {
  c.first = rule.beta1 * c.first + (1 - rule.beta1) * c.g;
  c.second = rule.beta2 * c.second + (1 - rule.beta2) * c.g * c.g;
  return c.rate * c.first / (sqrtf(c.second) + rule.epsilon);
}

__device__ inline float power(float base, float exponent) {
  return exponent == 0.5F ? sqrtf(base) : powf(base, exponent);
}

__device__ inline float descent(Ftrl rule, Cell c) {
  const float before = power(c.first, rule.power);
  c.first += c.g * c.g;
  const float scale = power(c.first, rule.power);
  c.second += c.g + (2 * rule.shrinkage - (scale - before) / c.rate) * c.x;
  const float inside = fminf(fmaxf(c.second, -rule.l1), rule.l1);
  return c.x - (inside - c.second) / (scale / c.rate + 2 * rule.l2);
}

template <class R>
struct FusedUpdate {
  static constexpr bool kMoves = !std::is_same_v<R, NoRule>;

  R rule;
  float* weights;
  const float* gradients;
  float* first;
  float* second;
  float* third;
  Rates fixed_rates;
  const Rates* live_rates;
  Lookahead ahead;
  float* staging;
  ElasticPass elastic;

  template <int N>
  __device__ void run(std::size_t i) const {
    step(i, kMoves ? load<N>(gradients + i) : Pack<N>{});
  }

  template <int N>
  __device__ void step(std::size_t i, [[maybe_unused]] Pack<N> g) const {
    Rates rates = fixed_rates;
    if (live_rates != nullptr) rates = *live_rates;
    Pack<N> x = load<N>(weights + i);
    const Pack<N> d = elastic.apply ? load<N>(staging + i) : Pack<N>{};
    const bool leads = ahead.velocity != nullptr;
    Pack<N> v = leads ? load<N>(ahead.velocity + i) : Pack<N>{};
    for (float& weight : x.at) weight -= rates.decay * weight;
    if constexpr (kMoves) {
      Pack<N> a = R::kSlots > 0 ? load<N>(first + i) : Pack<N>{};
      Pack<N> b = R::kSlots > 1 ? load<N>(second + i) : Pack<N>{};
      Pack<N> c = R::kSlots > 2 ? load<N>(third + i) : Pack<N>{};
      for (int k = 0; k < N; ++k) {
        const float fall = descent(rule, {x.at[k], g.at[k], rates.rate, a.at[k], b.at[k], c.at[k]});
        if (leads) v.at[k] = ahead.momentum * v.at[k] - fall;
        x.at[k] = x.at[k] - fall + ahead.momentum * v.at[k];
      }
      if constexpr (R::kSlots > 0) store(first + i, a);
      if constexpr (R::kSlots > 1) store(second + i, b);
      if constexpr (R::kSlots > 2) store(third + i, c);
      if (leads) store(ahead.velocity + i, v);
    }
    Pack<N> iterate;
    for (int k = 0; k < N; ++k) {
      x.at[k] -= d.at[k];
      iterate.at[k] = x.at[k] - ahead.momentum * v.at[k];
    }
    if (elastic.snapshot) store(staging + i, iterate);
    store(weights + i, x);
  }
};

/// A thread for each column of each use. A row's first use does the work of all, without atomics.
template <class R>
__global__ void update_rows(FusedUpdate<R> update, Rows rows, std::size_t count) {
  std::size_t use = thread_number() / rows.width;
  const std::size_t column = thread_number() % rows.width;
  if (use >= count) return;
  const std::uint32_t row = rows.uses[use].row;
  if (row == RowUse::kUnused || (use > 0 && rows.uses[use - 1].row == row)) return;
  Pack<1> sum{};
  for (; use < count && rows.uses[use].row == row; ++use) {
    sum.at[0] += update.gradients[rows.uses[use].position * rows.width + column];
  }
  update.step(row * rows.width + column, sum);
}

}  // namespace on_gpu

void update(cudaStream_t stream, const Update& u) {
  const auto launch_rule = [&]<class R>(R rule) {
    const on_gpu::FusedUpdate<R> fused{rule,        u.weights,  u.gradients, u.slots[0],
                                       u.slots[1],  u.slots[2], u.rates,     u.live_rates,
                                       u.lookahead, u.staging,  u.elastic};
    if constexpr (on_gpu::FusedUpdate<R>::kMoves) {
      if (u.rows.uses != nullptr) {
        return launch_each(on_gpu::update_rows<R>, stream, u.count * u.rows.width, fused, u.rows,
                           u.count);
      }
    }
    launch_elementwise(stream, u.count,
                       aligned(u.weights, u.gradients, u.slots[0], u.slots[1], u.slots[2],
                               u.staging, u.lookahead.velocity),
                       fused);
  };
  std::visit(launch_rule, u.rule);
}

}  // namespace easgd::kernels::cuda
