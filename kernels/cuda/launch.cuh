#pragma once

// Kernels are launched only through here, use no CUB, cooperative groups or inline PTX, and live in
// `on_gpu`. That lets the tests' stand-in compile and run them unchanged.

#include <cuda_runtime.h>

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "kernels/cuda/status.h"

namespace easgd::kernels::cuda {

inline constexpr unsigned kWarp = 32;
inline constexpr unsigned kBlock = 256;

/// A block that sums columns is a warp wide and this high, and takes one share of the rows.
inline constexpr unsigned kRowLanes = kBlock / kWarp;

inline unsigned row_shares(std::size_t rows) {
  constexpr std::size_t kRowsOfABlock = 256;
  return static_cast<unsigned>(std::min<std::size_t>((rows - 1) / kRowsOfABlock + 1, 512));
}

template <class... Parameters, class... Arguments>
void launch(void (*kernel)(Parameters...), cudaStream_t stream, dim3 grid, dim3 block,
            Arguments... arguments) {
  cudaLaunchConfig_t config{};
  config.gridDim = grid;
  config.blockDim = block;
  config.stream = stream;
  check(cudaLaunchKernelEx(&config, kernel, arguments...), "launching a kernel");
}

/// Gives each of `count` items a thread of its own.
template <class Kernel, class... Arguments>
void launch_each(Kernel kernel, cudaStream_t stream, std::size_t count, Arguments... arguments) {
  if (count == 0) return;
  launch(kernel, stream, static_cast<unsigned>((count + kBlock - 1) / kBlock), kBlock,
         arguments...);
}

/// Whether 16-byte accesses may start at all of these. Null passes.
template <class... T>
bool aligned(const T*... pointers) {
  return ((reinterpret_cast<std::uintptr_t>(pointers) % 16 == 0) && ...);
}

/// `N` floats that move in one access.
template <int N>
struct alignas(4 * N) Pack {
  float at[N];
};

template <int N>
__device__ inline Pack<N> load(const float* from) {
  return *reinterpret_cast<const Pack<N>*>(from);
}

template <int N>
__device__ inline void store(float* to, const Pack<N>& values) {
  *reinterpret_cast<Pack<N>*>(to) = values;
}

__device__ inline std::size_t thread_number() {
  return std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
}

/// Every lane of the warp must call it, and all get the sum.
__device__ inline float warp_sum(float value) {
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(~0U, value, distance);
  }
  return value;
}

namespace on_gpu {

/// Runs operation.run<4>(i) on whole packs below `packed`, and run<1>(i) on the rest.
template <class Operation>
__global__ void elementwise(Operation operation, std::size_t packed, std::size_t count) {
  const std::size_t thread = thread_number();
  if (4 * thread < packed) {
    operation.template run<4>(4 * thread);
  } else if (const std::size_t i = packed + (thread - packed / 4); i < count) {
    operation.template run<1>(i);
  }
}

}  // namespace on_gpu

template <class Operation>
void launch_elementwise(cudaStream_t stream, std::size_t count, bool in_packs,
                        Operation operation) {
  const std::size_t packed = in_packs ? count / 4 * 4 : 0;
  launch_each(on_gpu::elementwise<Operation>, stream, packed / 4 + count - packed, operation,
              packed, count);
}

}  // namespace easgd::kernels::cuda
