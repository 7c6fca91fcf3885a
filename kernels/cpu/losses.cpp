#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/layers.h"

namespace easgd::kernels::cpu {
namespace {

void softmax_cross_entropy(const Loss& loss) {
  const auto batch_size = static_cast<std::size_t>(loss.batch_size);
  const auto classes = static_cast<std::size_t>(loss.classes);
  double loss_sum = 0;
  for (std::size_t row = 0; row < batch_size; ++row) {
    const float* logits = loss.logits + row * classes;
    const float* best = std::max_element(logits, logits + classes);
    float* shifted = loss.gradient + row * classes;
    for (std::size_t c = 0; c < classes; ++c) shifted[c] = logits[c] - *best;
    loss_sum -= loss.weight_of(row) * shifted[loss.labels[row]];
    *loss.correct += best - logits == loss.labels[row] ? 1 : 0;
  }
  // One call for the whole matrix, because a row of ten classes does not fill a vector.
  exponentiate(loss.gradient, batch_size * classes);
  for (std::size_t row = 0; row < batch_size; ++row) {
    const float share = loss.weight_of(row) / static_cast<float>(batch_size);
    float* gradient = loss.gradient + row * classes;
    float sum = 0;
    for (std::size_t c = 0; c < classes; ++c) sum += gradient[c];
    const float scale = share / sum;
    for (std::size_t c = 0; c < classes; ++c) gradient[c] *= scale;
    gradient[loss.labels[row]] -= share;
    loss_sum += loss.weight_of(row) * std::log(sum);
  }
  *loss.loss_sum += loss_sum;
}

}  // namespace

void loss(const Loss& loss) {
  if (loss.kind == LossKind::kSoftmax) return softmax_cross_entropy(loss);
  const bool is_squared = loss.kind == LossKind::kSquared;
  const float share = 1 / static_cast<float>(loss.batch_size);
  for (std::size_t row = 0; row < static_cast<std::size_t>(loss.batch_size); ++row) {
    const float output = loss.logits[row];
    const float weight = loss.weight_of(row);
    const float target = loss.targets != nullptr ? loss.targets[row * loss.stride]
                         : is_squared            ? std::bit_cast<float>(loss.labels[row])
                                                 : static_cast<float>(loss.labels[row]);
    if (std::isnan(target)) {
      loss.gradient[row] = 0;
    } else if (is_squared) {
      const float error = output - target;
      loss.gradient[row] = 2 * error * share * weight;
      *loss.loss_sum += double{error} * error * weight;
    } else {
      const float small = std::exp(-std::abs(output));
      loss.gradient[row] = ((output > 0 ? 1 : small) / (1 + small) - target) * share * weight;
      *loss.loss_sum += (std::max(output, 0.0F) - output * target + std::log1p(small)) * weight;
    }
    if (loss.targets == nullptr)
      *loss.correct += is_squared ? NAN : (output > 0) == (target > 0) ? 1 : 0;
  }
}

}  // namespace easgd::kernels::cpu
