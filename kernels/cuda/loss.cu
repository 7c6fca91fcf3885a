#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

/// A warp for each row.
__global__ void softmax_cross_entropy(Loss loss) {
  const std::size_t row = thread_number() / kWarp;
  if (row >= static_cast<std::size_t>(loss.rows)) return;  // The whole warp leaves together.
  const auto lane = static_cast<int>(threadIdx.x % kWarp);
  const float* logits = loss.logits + row * loss.classes;
  const int label = loss.labels[row];

  float best = logits[0];
  int best_class = 0;
  const auto consider = [&](float value, int c) {
    if (value > best || (value == best && c < best_class)) {
      best = value;
      best_class = c;
    }
  };
  for (int c = lane; c < loss.classes; c += kWarp) consider(logits[c], c);
  for (int distance = kWarp / 2; distance > 0; distance /= 2) {
    const float value = __shfl_xor_sync(~0U, best, distance);
    consider(value, __shfl_xor_sync(~0U, best_class, distance));
  }

  float sum = 0;
  for (int c = lane; c < loss.classes; c += kWarp) sum += expf(logits[c] - best);
  sum = warp_sum(sum);
  const float share = 1 / static_cast<float>(loss.rows);
  for (int c = lane; c < loss.classes; c += kWarp) {
    loss.gradient[row * loss.classes + c] =
        (expf(logits[c] - best) / sum - (c == label ? 1.0F : 0.0F)) * share;
  }
  if (lane != 0) return;
  atomicAdd(loss.loss_sum, static_cast<double>(logf(sum) + (best - logits[label])));
  if (best_class == label) atomicAdd(loss.correct, 1.0);
}

}  // namespace on_gpu

void softmax_cross_entropy(cudaStream_t stream, const Loss& loss) {
  launch_each(on_gpu::softmax_cross_entropy, stream, std::size_t{kWarp} * loss.rows, loss);
}

}  // namespace easgd::kernels::cuda
