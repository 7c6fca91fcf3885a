// Kernels that read the rows of a table. Each has a thread for every cell that it writes.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

struct Uses {
  const std::uint32_t* ids;
  const float* weights;  ///< Null if all are 1.

  __device__ float weight_of(std::size_t use) const {
    return ids[use] == Embedding::kNoId ? 0 : weights != nullptr ? weights[use] : 1;
  }
};

/// What a bag's sum is multiplied by.
__device__ inline float share_in(Embedding s, Uses uses, std::size_t bag) {
  if (!s.mean) return 1;
  float total = 0;
  for (int i = 0; i < s.ids_a_bag; ++i) total += uses.weight_of(bag * s.ids_a_bag + i);
  return total != 0 ? 1 / total : 0;
}

__global__ void embed(Embedding s, Uses uses, const float* table, float* out) {
  const std::size_t i = thread_number();
  const std::size_t width = s.width;
  const std::size_t bag = i / width;
  if (bag >= static_cast<std::size_t>(s.bags)) return;
  float sum = 0;
  for (std::size_t use = bag * s.ids_a_bag; use < (bag + 1) * s.ids_a_bag; ++use) {
    if (uses.ids[use] != Embedding::kNoId)
      sum += uses.weight_of(use) * table[uses.ids[use] * width + i % width];
  }
  out[i] = sum * share_in(s, uses, bag);
}

__global__ void embed_backward(Embedding s, Uses uses, const float* output_gradient,
                               float* by_rows) {
  const std::size_t i = thread_number();
  const std::size_t use = i / s.width;
  const std::size_t bag = use / s.ids_a_bag;
  if (bag >= static_cast<std::size_t>(s.bags)) return;
  by_rows[i] =
      uses.weight_of(use) * share_in(s, uses, bag) * output_gradient[bag * s.width + i % s.width];
}

__global__ void gather(Gather g) {
  const std::size_t i = thread_number();
  const std::size_t width = g.rows.width;
  if (i >= g.count * width) return;
  const RowUse* use = g.rows.uses + i / width;
  g.out[use->position * width + i % width] = g.table[use->row * width + i % width];
}

}  // namespace on_gpu

void embed(cudaStream_t stream, const Embedding& s, const LayerTensors& t) {
  launch_each(on_gpu::embed, stream, static_cast<std::size_t>(s.bags) * s.width, s,
              on_gpu::Uses{t.ids, s.weighted ? t.input : nullptr}, t.weight, t.output);
}

void embed_backward(cudaStream_t stream, const Embedding& s, const LayerTensors& t) {
  launch_each(
      on_gpu::embed_backward, stream, static_cast<std::size_t>(s.bags) * s.ids_a_bag * s.width, s,
      on_gpu::Uses{t.ids, s.weighted ? t.input : nullptr}, t.output_gradient, t.weight_gradient);
}

void gather(cudaStream_t stream, const Gather& gather) {
  launch_each(on_gpu::gather, stream, gather.count * gather.rows.width, gather);
}

}  // namespace easgd::kernels::cuda
