// Batch and layer norm. Sums take two kernels and no atomics, so they are the same every time.
#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

/// A matrix with a mean and an inverse deviation for each row, or for each column.
struct Standardised {
  const float* input;
  float* mean;
  float* inverse;
  unsigned rows;
  unsigned columns;
  bool by_row;

  __device__ unsigned line(unsigned cell) const { return by_row ? cell / columns : cell % columns; }
  __device__ float at(unsigned cell) const {
    return (input[cell] - mean[line(cell)]) * inverse[line(cell)];
  }
};

/// Block (x, y) leaves two sums for each of its columns in row y of `shares`. With a gradient g
/// they are of g and of g times the standardised cell. Without, they are of the cell's distance
/// from its column's first, and of the square, which loses little to a large mean.
__global__ void sum_pairs(Standardised m, const float* gradient, float* shares) {
  __shared__ float of_lanes[2][kRowLanes][kWarp];
  const unsigned column = blockIdx.x * kWarp + threadIdx.x;
  float first = 0;
  float second = 0;
  for (unsigned row = blockIdx.y * kRowLanes + threadIdx.y; column < m.columns && row < m.rows;
       row += gridDim.y * kRowLanes) {
    const unsigned cell = row * m.columns + column;
    const float term = gradient != nullptr ? gradient[cell] : m.input[cell] - m.input[column];
    first += term;
    second += term * (gradient != nullptr ? m.at(cell) : term);
  }
  of_lanes[0][threadIdx.y][threadIdx.x] = first;
  of_lanes[1][threadIdx.y][threadIdx.x] = second;
  __syncthreads();
  if (threadIdx.y >= 2 || column >= m.columns) return;
  float sum = 0;
  for (unsigned lane = 0; lane < kRowLanes; ++lane) sum += of_lanes[threadIdx.y][lane][threadIdx.x];
  shares[(2 * blockIdx.y + threadIdx.y) * m.columns + column] = sum;
}

__device__ inline float2 add_shares(const float* shares, unsigned count, unsigned columns,
                                    unsigned column) {
  float2 sums{0, 0};
  for (unsigned share = 0; share < count; ++share) {
    sums.x += shares[2 * share * columns + column];
    sums.y += shares[(2 * share + 1) * columns + column];
  }
  return sums;
}

/// A thread for each column.
__global__ void batch_statistics(Standardised m, BatchNorm s, const float* shares, unsigned count,
                                 float* running_mean, float* running_variance) {
  const auto c = static_cast<unsigned>(thread_number());
  if (c >= m.columns) return;
  float mean = running_mean[c];
  float variance = fmaxf(running_variance[c], 0);
  if (s.training) {
    const auto rows = static_cast<float>(m.rows);
    const float2 sums = add_shares(shares, count, m.columns, c);
    const float shift = sums.x / rows;
    mean = m.input[c] + shift;
    variance = fmaxf(sums.y / rows - shift * shift, 0);
    running_mean[c] = s.momentum * running_mean[c] + (1 - s.momentum) * mean;
    running_variance[c] =
        s.momentum * running_variance[c] + (1 - s.momentum) * variance * rows / fmaxf(rows - 1, 1);
  }
  m.mean[c] = mean;
  m.inverse[c] = 1 / sqrtf(variance + s.epsilon);
}

/// A warp for each row.
__global__ void row_statistics(Standardised m, float epsilon) {
  const std::size_t row = thread_number() / kWarp;
  if (row >= m.rows) return;  // The whole warp leaves together.
  const unsigned lane = threadIdx.x % kWarp;
  const float* cells = m.input + row * m.columns;
  float sum = 0;
  for (unsigned c = lane; c < m.columns; c += kWarp) sum += cells[c];
  const float mean = warp_sum(sum) / static_cast<float>(m.columns);
  float squares = 0;
  for (unsigned c = lane; c < m.columns; c += kWarp)
    squares += (cells[c] - mean) * (cells[c] - mean);
  squares = warp_sum(squares);
  if (lane != 0) return;
  m.mean[row] = mean;
  m.inverse[row] = 1 / sqrtf(squares / static_cast<float>(m.columns) + epsilon);
}

__global__ void scale_and_shift(Standardised m, const float* weight, const float* bias,
                                float* out) {
  const auto i = static_cast<unsigned>(thread_number());
  if (i < m.rows * m.columns) out[i] = m.at(i) * weight[i % m.columns] + bias[i % m.columns];
}

/// A thread for each column.
__global__ void norm_weight_gradients(const float* shares, unsigned count, unsigned columns,
                                      float* of_weight, float* of_bias) {
  const auto c = static_cast<unsigned>(thread_number());
  if (c >= columns) return;
  const float2 sums = add_shares(shares, count, columns, c);
  of_bias[c] = sums.x;
  of_weight[c] = sums.y;
}

__global__ void batch_norm_backward(Standardised m, const float* gradient, const float* weight,
                                    const float* of_weight, const float* of_bias, float* out) {
  const auto i = static_cast<unsigned>(thread_number());
  if (i >= m.rows * m.columns) return;
  const unsigned c = i % m.columns;
  const float shared = (of_bias[c] + m.at(i) * of_weight[c]) / static_cast<float>(m.rows);
  out[i] = weight[c] * m.inverse[c] * (gradient[i] - shared);
}

/// A warp for each row.
__global__ void layer_norm_backward(Standardised m, const float* gradient, const float* weight,
                                    float* out) {
  const std::size_t row = thread_number() / kWarp;
  if (row >= m.rows) return;
  const unsigned first = static_cast<unsigned>(row) * m.columns;
  float plain = 0;
  float along = 0;
  for (unsigned c = threadIdx.x % kWarp; c < m.columns; c += kWarp) {
    plain += gradient[first + c] * weight[c];
    along += gradient[first + c] * weight[c] * m.at(first + c);
  }
  plain = warp_sum(plain) / static_cast<float>(m.columns);
  along = warp_sum(along) / static_cast<float>(m.columns);
  for (unsigned c = threadIdx.x % kWarp; c < m.columns; c += kWarp) {
    out[first + c] =
        m.inverse[row] * (gradient[first + c] * weight[c] - plain - m.at(first + c) * along);
  }
}

}  // namespace on_gpu

namespace {

/// A norm's scratch memory: the means, the inverse deviations, and the shares of the sums.
struct NormWork {
  NormWork(const float* input, unsigned rows, unsigned columns, bool by_row, float* scratch)
      : matrix{input, scratch, scratch + std::max(rows, columns), rows, columns, by_row},
        shares(matrix.inverse + std::max(rows, columns)),
        count(row_shares(rows)) {}

  std::size_t cells() const { return std::size_t{matrix.rows} * matrix.columns; }

  void sum_pairs(cudaStream_t stream, const float* gradient) const {
    launch(on_gpu::sum_pairs, stream, dim3((matrix.columns + kWarp - 1) / kWarp, count),
           dim3(kWarp, kRowLanes), matrix, gradient, shares);
  }

  void weight_gradients(cudaStream_t stream, const LayerTensors& t) const {
    sum_pairs(stream, t.output_gradient);
    launch_each(on_gpu::norm_weight_gradients, stream, matrix.columns, shares, count,
                matrix.columns, t.weight_gradient, t.bias_gradient);
  }

  on_gpu::Standardised matrix;
  float* shares;
  unsigned count;
};

}  // namespace

std::size_t norm_scratch_size(int rows, int columns) {
  return 2 * (std::max(rows, columns) + std::size_t{row_shares(rows)} * columns);
}

void normalise(cudaStream_t stream, const BatchNorm& s, const LayerTensors& t, float* scratch) {
  const NormWork work(t.input, s.rows, s.channels, false, scratch);
  if (s.training) work.sum_pairs(stream, nullptr);
  launch_each(on_gpu::batch_statistics, stream, s.channels, work.matrix, s, work.shares, work.count,
              t.running_mean, t.running_variance);
  launch_each(on_gpu::scale_and_shift, stream, work.cells(), work.matrix, t.weight, t.bias,
              t.output);
}

void normalise(cudaStream_t stream, const LayerNorm& s, const LayerTensors& t, float* scratch) {
  const NormWork work(t.input, s.rows, s.width, true, scratch);
  launch_each(on_gpu::row_statistics, stream, std::size_t{kWarp} * s.rows, work.matrix, s.epsilon);
  launch_each(on_gpu::scale_and_shift, stream, work.cells(), work.matrix, t.weight, t.bias,
              t.output);
}

void normalise_backward(cudaStream_t stream, const BatchNorm& s, const LayerTensors& t,
                        float* scratch) {
  const NormWork work(t.input, s.rows, s.channels, false, scratch);
  work.weight_gradients(stream, t);
  if (t.input_gradient == nullptr) return;
  launch_each(on_gpu::batch_norm_backward, stream, work.cells(), work.matrix, t.output_gradient,
              t.weight, t.weight_gradient, t.bias_gradient, t.input_gradient);
}

void normalise_backward(cudaStream_t stream, const LayerNorm& s, const LayerTensors& t,
                        float* scratch) {
  const NormWork work(t.input, s.rows, s.width, true, scratch);
  work.weight_gradients(stream, t);
  if (t.input_gradient == nullptr) return;
  launch_each(on_gpu::layer_norm_backward, stream, std::size_t{kWarp} * s.rows, work.matrix,
              t.output_gradient, t.weight, t.input_gradient);
}

}  // namespace easgd::kernels::cuda
