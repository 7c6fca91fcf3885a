#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/cpu/elementwise.h"
#include "kernels/cpu/layers.h"

namespace easgd::kernels::cpu {

void loss(const Loss& loss) {
  if (loss.kind == LossKind::kSoftmax) return softmax_cross_entropy(loss);
  const float share = 1 / static_cast<float>(loss.rows);
  for (int row = 0; row < loss.rows; ++row) {
    const float output = loss.logits[row];
    if (loss.kind == LossKind::kSquared) {
      const float error = output - std::bit_cast<float>(loss.labels[row]);
      loss.gradient[row] = 2 * error * share;
      *loss.loss_sum += double{error} * error;
      *loss.correct = NAN;
      continue;
    }
    const auto label = static_cast<float>(loss.labels[row]);
    const float small = std::exp(-std::abs(output));
    loss.gradient[row] = ((output > 0 ? 1 : small) / (1 + small) - label) * share;
    *loss.loss_sum += std::max(output, 0.0F) - output * label + std::log1p(small);
    *loss.correct += (output > 0) == (label > 0) ? 1 : 0;
  }
}

}  // namespace easgd::kernels::cpu
