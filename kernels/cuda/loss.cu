#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

/// A warp for each row.
__global__ void softmax_cross_entropy(Loss loss) {
  const std::size_t row = thread_number() / kWarp;
  if (row >= static_cast<std::size_t>(loss.batch_size)) return;  // The whole warp leaves together.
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
  const float share = loss.weight_of(row) / static_cast<float>(loss.batch_size);
  for (int c = lane; c < loss.classes; c += kWarp) {
    loss.gradient[row * loss.classes + c] =
        (expf(logits[c] - best) / sum - (c == label ? 1.0F : 0.0F)) * share;
  }
  if (lane != 0) return;
  atomicAdd(loss.loss_sum,
            static_cast<double>((logf(sum) + (best - logits[label])) * loss.weight_of(row)));
  if (best_class == label) atomicAdd(loss.correct, 1.0);
}

/// A thread for each row, and one addition to the totals for each warp.
__global__ void loss_of_one_output(Loss loss) {
  const std::size_t row = thread_number();
  const bool squared = loss.kind == LossKind::kSquared;
  float own_loss = 0;
  float correct = 0;
  if (row < static_cast<std::size_t>(loss.batch_size)) {
    const float output = loss.logits[row];
    const float target = loss.targets != nullptr ? loss.targets[row * loss.stride]
                         : squared ? __uint_as_float(static_cast<unsigned>(loss.labels[row]))
                                   : static_cast<float>(loss.labels[row]);
    const float small = expf(-fabsf(output));
    const float error = (squared ? output : (output > 0 ? 1 : small) / (1 + small)) - target;
    const bool has_target = target == target;  // NOLINT(misc-redundant-expression)
    const float share = loss.weight_of(row) / static_cast<float>(loss.batch_size);
    loss.gradient[row] = has_target ? (squared ? 2 * error : error) * share : 0;
    own_loss = squared ? error * error : fmaxf(output, 0) - output * target + log1pf(small);
    own_loss = has_target ? own_loss * loss.weight_of(row) : 0;
    correct = squared ? NAN : (output > 0) == (target > 0) ? 1.0F : 0.0F;
  }
  own_loss = warp_sum(own_loss);
  correct = warp_sum(correct);
  if (threadIdx.x % kWarp != 0) return;
  atomicAdd(loss.loss_sum, static_cast<double>(own_loss));
  if (loss.targets == nullptr) atomicAdd(loss.correct, static_cast<double>(correct));
}

}  // namespace on_gpu

void loss(cudaStream_t stream, const Loss& loss) {
  if (loss.kind != LossKind::kSoftmax)
    return launch_each(on_gpu::loss_of_one_output, stream, loss.batch_size, loss);
  launch_each(on_gpu::softmax_cross_entropy, stream, std::size_t{kWarp} * loss.batch_size, loss);
}

}  // namespace easgd::kernels::cuda
