#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/dropout_mask.h"

// A tensor of activations has fewer than 2^31 cells, so indices that get divided are 32 bits wide.

namespace easgd::kernels::cuda {
namespace on_gpu {

struct AddBias {
  float* matrix;
  const float* bias;
  unsigned columns;
  bool relu;

  template <int N>
  __device__ void run(std::size_t i) const {
    Pack<N> x = load<N>(matrix + i);
    const Pack<N> b = load<N>(bias + static_cast<unsigned>(i) % columns);
    for (int k = 0; k < N; ++k) {
      x.at[k] += b.at[k];
      if (relu && x.at[k] < 0) x.at[k] = 0;
    }
    store(matrix + i, x);
  }
};

struct PassWherePositive {
  float* out;
  const float* in;
  const float* gate;

  template <int N>
  __device__ void run(std::size_t i) const {
    Pack<N> x = load<N>(in + i);
    const Pack<N> open = load<N>(gate + i);
    for (int k = 0; k < N; ++k) x.at[k] = open.at[k] <= 0 ? 0 : x.at[k];
    store(out + i, x);
  }
};

struct Drop {
  float* out;
  const float* in;
  const std::uint64_t* step_key;
  std::uint64_t salt;
  std::uint32_t threshold;
  float scale;

  template <int N>
  __device__ void run(std::size_t i) const {
    const std::uint64_t key = *step_key + salt;
    Pack<N> x = load<N>(in + i);
    for (int k = 0; k < N; ++k) {
      x.at[k] =
          dropout_keeps(key, static_cast<std::uint32_t>(i + k), threshold) ? x.at[k] * scale : 0;
    }
    store(out + i, x);
  }
};

/// Block (x, y) sums a warp's width of columns over its share of the rows into row y of `sums`.
/// With no atomics, the result is the same every time.
__global__ void sum_rows(float* sums, float* matrix, const float* gate, unsigned rows,
                         unsigned columns) {
  __shared__ float of_lanes[kRowLanes][kWarp];
  const unsigned column = blockIdx.x * kWarp + threadIdx.x;
  float sum = 0;
  for (unsigned row = blockIdx.y * kRowLanes + threadIdx.y; column < columns && row < rows;
       row += gridDim.y * kRowLanes) {
    const unsigned cell = row * columns + column;
    const float value = matrix[cell];
    const bool closed = gate != nullptr && gate[cell] <= 0;
    if (closed) matrix[cell] = 0;
    sum += closed ? 0 : value;
  }
  of_lanes[threadIdx.y][threadIdx.x] = sum;
  __syncthreads();
  if (threadIdx.y != 0 || column >= columns) return;
  for (unsigned lane = 1; lane < kRowLanes; ++lane) sum += of_lanes[lane][threadIdx.x];
  sums[blockIdx.y * columns + column] = sum;
}

constexpr float kInverseRootOfTwo = 0.70710678F;
constexpr float kInverseRootOfTwoPi = 0.39894228F;

__device__ inline float logistic(float x) { return 1 / (1 + expf(-x)); }
__device__ inline float normal_below(float x) { return (1 + erff(x * kInverseRootOfTwo)) / 2; }

/// The curve's value at `in`, or with `gradient`, that times its slope there.
struct FollowCurve {
  float* out;
  const float* in;
  const float* gradient;
  Curve curve;
  float leak;

  __device__ float value(float x) const {
    if (curve == Curve::kSigmoid) return logistic(x);
    if (curve == Curve::kTanh) return tanhf(x);
    if (curve == Curve::kGelu) return x * normal_below(x);
    if (curve == Curve::kSilu) return x * logistic(x);
    return x > 0 ? x : curve == Curve::kElu ? expm1f(x) : leak * x;
  }

  __device__ float slope(float x) const {
    if (curve == Curve::kSigmoid) return logistic(x) * logistic(-x);
    if (curve == Curve::kTanh) return 1 - tanhf(x) * tanhf(x);
    if (curve == Curve::kGelu) return normal_below(x) + x * expf(-x * x / 2) * kInverseRootOfTwoPi;
    if (curve == Curve::kSilu) return logistic(x) * (1 + x * logistic(-x));
    return x > 0 ? 1 : curve == Curve::kElu ? expf(x) : leak;
  }

  template <int N>
  __device__ void run(std::size_t i) const {
    Pack<N> x = load<N>(in + i);
    const Pack<N> g = gradient != nullptr ? load<N>(gradient + i) : Pack<N>{};
    for (int k = 0; k < N; ++k)
      x.at[k] = gradient != nullptr ? g.at[k] * slope(x.at[k]) : value(x.at[k]);
    store(out + i, x);
  }
};

struct CopyBlock {
  Block block;

  template <int N>
  __device__ void run(std::size_t i) const {
    const auto columns = static_cast<unsigned>(block.columns);
    const unsigned row = static_cast<unsigned>(i) / columns;
    const unsigned column = static_cast<unsigned>(i) % columns;
    float* to = block.to + row * block.to_stride + column;
    Pack<N> x = load<N>(block.from + row * block.from_stride + column);
    const Pack<N> old = block.add ? load<N>(to) : Pack<N>{};
    for (int k = 0; k < N; ++k) x.at[k] += old.at[k];
    store(to, x);
  }
};

}  // namespace on_gpu

void add_bias(cudaStream_t stream, float* matrix, const float* bias, std::size_t rows, int columns,
              bool relu) {
  launch_elementwise(stream, rows * columns, columns % 4 == 0 && aligned(matrix, bias),
                     on_gpu::AddBias{matrix, bias, static_cast<unsigned>(columns), relu});
}

std::size_t bias_scratch_size(std::size_t rows, int columns) {
  return std::size_t{row_shares(rows)} * columns;
}

void bias_backward(cudaStream_t stream, float* sums, float* gradient, const float* gate,
                   std::size_t rows, int columns, float* scratch) {
  const auto width = static_cast<unsigned>(columns);
  const unsigned tiles = (width + kWarp - 1) / kWarp;
  const unsigned shares = row_shares(rows);
  const dim3 block(kWarp, kRowLanes);
  launch(on_gpu::sum_rows, stream, dim3(tiles, shares), block, shares == 1 ? sums : scratch,
         gradient, gate, static_cast<unsigned>(rows), width);
  if (shares > 1)
    launch(on_gpu::sum_rows, stream, tiles, block, sums, scratch, nullptr, shares, width);
}

void pass_where_positive(cudaStream_t stream, float* out, const float* in, const float* gate,
                         std::size_t count) {
  launch_elementwise(stream, count, aligned(out, in, gate),
                     on_gpu::PassWherePositive{out, in, gate});
}

void drop(cudaStream_t stream, const Dropout& shape, const std::uint64_t* key, const float* in,
          float* out) {
  launch_elementwise(
      stream, shape.count, aligned(out, in),
      on_gpu::Drop{out, in, key, shape.salt, dropout_threshold(shape.rate), 1 / (1 - shape.rate)});
}

void follow_curve(cudaStream_t stream, const Activation& shape, const float* in,
                  const float* gradient, float* out) {
  launch_elementwise(stream, shape.count, aligned(out, in, gradient),
                     on_gpu::FollowCurve{out, in, gradient, shape.curve, shape.slope});
}

void copy_block(cudaStream_t stream, const Block& b) {
  const bool whole_packs = b.rows == 1 || (b.columns | b.from_stride | b.to_stride) % 4 == 0;
  launch_elementwise(stream, b.rows * b.columns, whole_packs && aligned(b.from, b.to),
                     on_gpu::CopyBlock{b});
}

}  // namespace easgd::kernels::cuda
