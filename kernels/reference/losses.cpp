#include <algorithm>
#include <bit>
#include <cmath>

#include "kernels/reference/reference.h"

namespace easgd::kernels::reference {
namespace {

void softmax_cross_entropy(const Loss& loss) {
  for (std::ptrdiff_t row = 0; row < loss.batch_size; ++row) {
    const float* logits = loss.logits + row * loss.classes;
    const float* best = std::max_element(logits, logits + loss.classes);
    const int label = loss.labels[row];
    double sum = 0;
    for (int c = 0; c < loss.classes; ++c) sum += std::exp(double{logits[c]} - *best);
    for (int c = 0; c < loss.classes; ++c) {
      const double probability = std::exp(double{logits[c]} - *best) / sum;
      loss.gradient[row * loss.classes + c] = static_cast<float>(
          (probability - (c == label ? 1 : 0)) * loss.weight_of(row) / loss.batch_size);
    }
    *loss.loss_sum += (std::log(sum) + *best - logits[label]) * loss.weight_of(row);
    *loss.correct += best - logits == label ? 1 : 0;
  }
}

}  // namespace

void loss(const Loss& loss) {
  if (loss.kind == LossKind::kSoftmax) return softmax_cross_entropy(loss);
  for (int row = 0; row < loss.batch_size; ++row) {
    const double output = loss.logits[row];
    const double weight = loss.weight_of(row);
    const bool has_label = loss.targets == nullptr;
    loss.gradient[row] = 0;
    if (!has_label && std::isnan(loss.targets[row * loss.stride])) continue;
    if (loss.kind == LossKind::kSquared) {
      const double error = output - (has_label ? std::bit_cast<float>(loss.labels[row])
                                               : loss.targets[row * loss.stride]);
      loss.gradient[row] = static_cast<float>(weight * 2 * error / loss.batch_size);
      *loss.loss_sum += weight * error * error;
      if (has_label) *loss.correct = NAN;
      continue;
    }
    const bool positive = has_label ? loss.labels[row] == 1 : loss.targets[row * loss.stride] == 1;
    const double probability = 1 / (1 + std::exp(-output));
    loss.gradient[row] =
        static_cast<float>(weight * (probability - (positive ? 1 : 0)) / loss.batch_size);
    *loss.loss_sum += weight * std::log1p(std::exp(positive ? -output : output));
    if (has_label) *loss.correct += (output > 0) == positive ? 1 : 0;
  }
}

}  // namespace easgd::kernels::reference
