// Kernels that multiply features with each other.

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

/// A warp for each row.
__global__ void pairwise_dots(PairwiseDots s, const float* in, float* out) {
  const std::size_t row = thread_number() / kWarp;
  if (row >= static_cast<std::size_t>(s.rows)) return;  // The whole warp leaves together.
  float dots = 0;
  for (std::size_t c = threadIdx.x % kWarp; c < static_cast<std::size_t>(s.width); c += kWarp) {
    float before = 0;
    for (int field = 0; field < s.fields; ++field) {
      const float value = in[(row * s.fields + field) * s.width + c];
      dots += before * value;
      before += value;
    }
  }
  dots = warp_sum(dots);
  if (threadIdx.x % kWarp == 0) out[row] = dots;
}

/// A thread for each column of each row.
__global__ void pairwise_dots_backward(PairwiseDots s, const float* in,
                                       const float* output_gradient, float* input_gradient) {
  const std::size_t row = thread_number() / s.width;
  if (row >= static_cast<std::size_t>(s.rows)) return;
  const std::size_t first = row * s.fields * s.width + thread_number() % s.width;
  const std::size_t end = (row + 1) * s.fields * s.width;
  float sum = 0;
  for (std::size_t i = first; i < end; i += s.width) sum += in[i];
  for (std::size_t i = first; i < end; i += s.width)
    input_gradient[i] = output_gradient[row] * (sum - in[i]);
}

/// A thread for each output. With that's gradient, it writes the input's.
__global__ void multiply(Multiply s, const float* in, const float* output_gradient, float* out) {
  const std::size_t i = thread_number();
  const std::size_t row = i / s.width;
  if (row >= static_cast<std::size_t>(s.rows)) return;
  const std::size_t first = i + row * s.width;
  if (output_gradient == nullptr) {
    out[i] = in[first] * in[first + s.width];
  } else {
    out[first] = output_gradient[i] * in[first + s.width];
    out[first + s.width] = output_gradient[i] * in[first];
  }
}

}  // namespace on_gpu

void pairwise_dots(cudaStream_t stream, const PairwiseDots& s, const LayerTensors& t) {
  launch_each(on_gpu::pairwise_dots, stream, std::size_t{kWarp} * s.rows, s, t.input, t.output);
}

void pairwise_dots_backward(cudaStream_t stream, const PairwiseDots& s, const LayerTensors& t) {
  launch_each(on_gpu::pairwise_dots_backward, stream, static_cast<std::size_t>(s.rows) * s.width, s,
              t.input, t.output_gradient, t.input_gradient);
}

void multiply(cudaStream_t stream, const Multiply& s, const float* in, const float* output_gradient,
              float* out) {
  launch_each(on_gpu::multiply, stream, static_cast<std::size_t>(s.rows) * s.width, s, in,
              output_gradient, out);
}

}  // namespace easgd::kernels::cuda
