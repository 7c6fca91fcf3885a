// Kernels that read the rows of a table. Each has a thread for every cell that it writes.
#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

/// What an id counts for in its bag.
__device__ inline float share_in(Embedding s, const std::uint32_t* bag) {
  int present = 0;
  for (int i = 0; s.mean && i < s.ids_a_bag; ++i) present += bag[i] != Embedding::kNoId ? 1 : 0;
  return present > 0 ? 1 / static_cast<float>(present) : 1;
}

__global__ void embed(Embedding s, const std::uint32_t* ids, const float* table, float* out) {
  const std::size_t i = thread_number();
  const std::size_t width = s.width;
  if (i >= s.bags * width) return;
  const std::uint32_t* bag = ids + i / width * s.ids_a_bag;
  float sum = 0;
  for (int use = 0; use < s.ids_a_bag; ++use) {
    if (bag[use] != Embedding::kNoId) sum += table[bag[use] * width + i % width];
  }
  out[i] = sum * share_in(s, bag);
}

__global__ void embed_backward(Embedding s, const std::uint32_t* ids, const float* output_gradient,
                               float* by_rows) {
  const std::size_t i = thread_number();
  const std::size_t use = i / s.width;
  const std::size_t bag = use / s.ids_a_bag;
  if (bag >= static_cast<std::size_t>(s.bags)) return;
  const float share = ids[use] == Embedding::kNoId ? 0 : share_in(s, ids + bag * s.ids_a_bag);
  by_rows[i] = share * output_gradient[bag * s.width + i % s.width];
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
  launch_each(on_gpu::embed, stream, static_cast<std::size_t>(s.bags) * s.width, s, t.ids, t.weight,
              t.output);
}

void embed_backward(cudaStream_t stream, const Embedding& s, const LayerTensors& t) {
  launch_each(on_gpu::embed_backward, stream,
              static_cast<std::size_t>(s.bags) * s.ids_a_bag * s.width, s, t.ids, t.output_gradient,
              t.weight_gradient);
}

void gather(cudaStream_t stream, const Gather& gather) {
  launch_each(on_gpu::gather, stream, gather.count * gather.rows.width, gather);
}

}  // namespace easgd::kernels::cuda
