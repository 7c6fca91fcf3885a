#include <cmath>
#include <type_traits>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

// A direction is what a rule subtracts from a weight, before the rate.

__device__ inline float direction(Sgd /*rule*/, float g, float& /*first*/, float& /*second*/) {
  return g;
}

__device__ inline float direction(Adagrad /*rule*/, float g, float& sum, float& /*second*/) {
  sum += g * g;
  return g / sqrtf(sum);
}

__device__ inline float direction(Adam rule, float g, float& m, float& v) {
  m = rule.beta1 * m + (1 - rule.beta1) * g;
  v = rule.beta2 * v + (1 - rule.beta2) * g * g;
  return m / (sqrtf(v) + rule.epsilon);
}

template <class R>
struct FusedUpdate {
  static constexpr int kSlots = std::is_same_v<R, Adam> ? 2 : std::is_same_v<R, Adagrad> ? 1 : 0;

  R rule;
  float* weights;
  const float* gradients;
  float* first;
  float* second;
  const float* rate;
  float* staging;
  ElasticPass elastic;

  template <int N>
  __device__ void run(std::size_t i) const {
    Pack<N> x = load<N>(weights + i);
    const Pack<N> d = elastic.apply ? load<N>(staging + i) : Pack<N>{};
    if constexpr (!std::is_same_v<R, NoRule>) {
      const Pack<N> g = load<N>(gradients + i);
      Pack<N> a = kSlots > 0 ? load<N>(first + i) : Pack<N>{};
      Pack<N> b = kSlots > 1 ? load<N>(second + i) : Pack<N>{};
      const float step = *rate;
      for (int k = 0; k < N; ++k) x.at[k] -= step * direction(rule, g.at[k], a.at[k], b.at[k]);
      if constexpr (kSlots > 0) store(first + i, a);
      if constexpr (kSlots > 1) store(second + i, b);
    }
    for (int k = 0; k < N; ++k) x.at[k] -= d.at[k];
    if (elastic.snapshot) store(staging + i, x);
    store(weights + i, x);
  }
};

template <int N>
struct alignas(2 * N) Halves {
  std::uint16_t at[N];
};

struct Narrow {
  std::uint16_t* out;
  const float* in;

  template <int N>
  __device__ void run(std::size_t i) const {
    const Pack<N> values = load<N>(in + i);
    Halves<N> halves;
    for (int k = 0; k < N; ++k) {
      const unsigned bits = __float_as_uint(values.at[k]);
      const bool is_nan = (bits & 0x7fffffffU) > 0x7f800000U;  // Rounding could make it a number.
      halves.at[k] = is_nan
                         ? 0x7fc0
                         : static_cast<std::uint16_t>((bits + 0x7fffU + (bits >> 16U & 1U)) >> 16U);
    }
    *reinterpret_cast<Halves<N>*>(out + i) = halves;
  }
};

struct Widen {
  float* out;
  const std::uint16_t* in;

  template <int N>
  __device__ void run(std::size_t i) const {
    const Halves<N> halves = *reinterpret_cast<const Halves<N>*>(in + i);
    Pack<N> values;
    for (int k = 0; k < N; ++k) values.at[k] = __uint_as_float(unsigned{halves.at[k]} << 16U);
    store(out + i, values);
  }
};

__global__ void add_squares(const float* values, std::size_t count, double* sum) {
  __shared__ float of_warps[kBlock / kWarp];
  float own = 0;
  for (std::size_t i = thread_number(); i < count; i += std::size_t{gridDim.x} * blockDim.x) {
    own += values[i] * values[i];
  }
  own = warp_sum(own);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = own;
  __syncthreads();
  if (threadIdx.x != 0) return;
  double of_block = 0;
  for (const float part : of_warps) of_block += part;
  atomicAdd(sum, of_block);
}

}  // namespace on_gpu

void update(cudaStream_t stream, const Update& u) {
  std::visit(
      [&](auto rule) {
        launch_elementwise(
            stream, u.count, aligned(u.weights, u.gradients, u.slots[0], u.slots[1], u.staging),
            on_gpu::FusedUpdate<decltype(rule)>{rule, u.weights, u.gradients, u.slots[0],
                                                u.slots[1], u.rate, u.staging, u.elastic});
      },
      u.rule);
}

void add_squares(cudaStream_t stream, const float* values, std::size_t count, double* sum) {
  const std::size_t threads = std::min<std::size_t>((count + 15) / 16, std::size_t{2048} * kBlock);
  launch_each(on_gpu::add_squares, stream, threads, values, count, sum);
}

void narrow(cudaStream_t stream, std::uint16_t* out, const float* in, std::size_t count) {
  launch_elementwise(stream, count, aligned(out, in), on_gpu::Narrow{out, in});
}

void widen(cudaStream_t stream, float* out, const std::uint16_t* in, std::size_t count) {
  launch_elementwise(stream, count, aligned(out, in), on_gpu::Widen{out, in});
}

}  // namespace easgd::kernels::cuda
