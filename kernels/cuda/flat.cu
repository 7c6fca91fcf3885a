#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

struct Condition {
  GradientPass pass;

  template <int N>
  __device__ void run(std::size_t i) const {
    float factor = pass.multiplier;
    if (pass.squared_norm != nullptr) {
      const float norm = sqrtf(static_cast<float>(*pass.squared_norm));
      factor *= norm <= pass.limit ? 1 : pass.limit / norm;
    }
    if (factor == 1 && pass.weights == nullptr) return;
    Pack<N> g = load<N>(pass.gradients + i);
    const Pack<N> x = pass.weights != nullptr ? load<N>(pass.weights + i) : Pack<N>{};
    const Pack<N> center = pass.center != nullptr ? load<N>(pass.center + i) : x;
    for (int k = 0; k < N; ++k) {
      g.at[k] = (g.at[k] + pass.l2 * x.at[k] + pass.rho * (x.at[k] - center.at[k])) * factor;
    }
    store(pass.gradients + i, g);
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

/// Every thread of the block must call it. Only thread 0 gets the sum.
__device__ inline double block_sum(float own) {
  __shared__ float of_warps[kBlock / kWarp];
  own = warp_sum(own);
  if (threadIdx.x % kWarp == 0) of_warps[threadIdx.x / kWarp] = own;
  __syncthreads();
  double sum = 0;
  if (threadIdx.x != 0) return sum;
  for (const float part : of_warps) sum += part;
  return sum;
}

__global__ void squares_by_block(const float* values, std::size_t count, float* of_blocks) {
  float own = 0;
  for (std::size_t i = thread_number(); i < count; i += std::size_t{gridDim.x} * blockDim.x) {
    own += values[i] * values[i];
  }
  const double sum = block_sum(own);
  if (threadIdx.x == 0) of_blocks[blockIdx.x] = static_cast<float>(sum);
}

/// A second kernel and not atomics, so that the order of the sum is fixed.
__global__ void add_blocks(const float* of_blocks, unsigned blocks, double* sum) {
  float own = 0;
  for (unsigned i = threadIdx.x; i < blocks; i += blockDim.x) own += of_blocks[i];
  const double all = block_sum(own);
  if (threadIdx.x == 0) *sum += all;
}

}  // namespace on_gpu

void condition(cudaStream_t stream, const GradientPass& pass) {
  launch_elementwise(stream, pass.count, aligned(pass.gradients, pass.weights, pass.center),
                     on_gpu::Condition{pass});
}

void add_squares(cudaStream_t stream, const float* values, std::size_t count, double* sum,
                 float* scratch) {
  const auto blocks =
      static_cast<unsigned>(std::min(count / (std::size_t{16} * kBlock) + 1, kSquaresScratchSize));
  launch(on_gpu::squares_by_block, stream, blocks, kBlock, values, count, scratch);
  launch(on_gpu::add_blocks, stream, 1, kBlock, scratch, blocks, sum);
}

void narrow(cudaStream_t stream, std::uint16_t* out, const float* in, std::size_t count) {
  launch_elementwise(stream, count, aligned(out, in), on_gpu::Narrow{out, in});
}

void widen(cudaStream_t stream, float* out, const std::uint16_t* in, std::size_t count) {
  launch_elementwise(stream, count, aligned(out, in), on_gpu::Widen{out, in});
}

}  // namespace easgd::kernels::cuda
