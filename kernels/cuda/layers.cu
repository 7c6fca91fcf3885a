#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"
#include "kernels/dropout_mask.h"

// A tensor of activations has fewer than 2^31 cells, so indices that get divided are 32 bits wide.

namespace easgd::kernels::cuda {
namespace on_gpu {

constexpr unsigned kRowLanes = kBlock / kWarp;
constexpr unsigned kRowsOfABlock = 256;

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

struct Cell {
  int row;
  int y;
  int x;
  int channel;
};

__device__ inline Cell cell_at(std::size_t index, Images images) {
  const auto i = static_cast<int>(index);
  const int pixel = i / images.channels;
  const int line = pixel / images.width;
  return {line / images.height, line % images.height, pixel % images.width, i % images.channels};
}

__device__ inline int index_of(Cell cell, Images images) {
  return ((cell.row * images.height + cell.y) * images.width + cell.x) * images.channels +
         cell.channel;
}

constexpr Images inputs_of(const MaxPool& s) { return {s.rows, s.y.input, s.x.input, s.channels}; }
constexpr Images outputs_of(const MaxPool& s) {
  return {s.rows, s.y.output, s.x.output, s.channels};
}

__global__ void max_pool(MaxPool s, const float* in, float* out, std::int32_t* winners) {
  const std::size_t i = thread_number();
  if (i >= outputs_of(s).size()) return;
  const Cell own = cell_at(i, outputs_of(s));
  const int top = own.y * s.y.stride - s.y.pad;
  const int left = own.x * s.x.stride - s.x.pad;
  float best = 0;
  int winner = -1;
  for (int y = top < 0 ? 0 : top; y < top + s.y.window && y < s.y.input; ++y) {
    for (int x = left < 0 ? 0 : left; x < left + s.x.window && x < s.x.input; ++x) {
      const float value = in[index_of({own.row, y, x, own.channel}, inputs_of(s))];
      if (winner >= 0 && value <= best) continue;
      best = value;
      winner = y * s.x.input + x;
    }
  }
  out[i] = best;
  winners[i] = winner;
}

/// The first and the last window along an axis that cover an input cell.
__device__ inline int2 windows_over(int cell, Axis axis) {
  const int reach = cell + axis.pad - axis.window;
  const int last = (cell + axis.pad) / axis.stride;
  return {reach < 0 ? 0 : reach / axis.stride + 1, last < axis.output ? last : axis.output - 1};
}

/// Each input gathers from the windows that it won, so overlapping windows need no atomics.
__global__ void max_pool_backward(MaxPool s, const float* output_gradient,
                                  const std::int32_t* winners, float* input_gradient) {
  const std::size_t i = thread_number();
  if (i >= inputs_of(s).size()) return;
  const Cell own = cell_at(i, inputs_of(s));
  const int2 ys = windows_over(own.y, s.y);
  const int2 xs = windows_over(own.x, s.x);
  float sum = 0;
  for (int y = ys.x; y <= ys.y; ++y) {
    for (int x = xs.x; x <= xs.y; ++x) {
      const int window = index_of({own.row, y, x, own.channel}, outputs_of(s));
      if (winners[window] == own.y * s.x.input + own.x) sum += output_gradient[window];
    }
  }
  input_gradient[i] = sum;
}

__global__ void reframe(float* out, Images to, const float* in, Images from) {
  const std::size_t i = thread_number();
  if (i >= to.size()) return;
  const Cell own = cell_at(i, to);
  out[i] = own.y < from.height && own.x < from.width ? in[index_of(own, from)] : 0;
}

}  // namespace on_gpu

namespace {

unsigned row_shares(std::size_t rows) {
  return static_cast<unsigned>(std::min<std::size_t>((rows - 1) / on_gpu::kRowsOfABlock + 1, 512));
}

}  // namespace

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
  const dim3 block(kWarp, on_gpu::kRowLanes);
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

void max_pool(cudaStream_t stream, const MaxPool& shape, const float* in, float* out,
              std::int32_t* winners) {
  launch_each(on_gpu::max_pool, stream, on_gpu::outputs_of(shape).size(), shape, in, out, winners);
}

void max_pool_backward(cudaStream_t stream, const MaxPool& shape, const float* output_gradient,
                       const std::int32_t* winners, float* input_gradient) {
  launch_each(on_gpu::max_pool_backward, stream, on_gpu::inputs_of(shape).size(), shape,
              output_gradient, winners, input_gradient);
}

void reframe(cudaStream_t stream, float* out, Images to, const float* in, Images from) {
  launch_each(on_gpu::reframe, stream, to.size(), out, to, in, from);
}

}  // namespace easgd::kernels::cuda
