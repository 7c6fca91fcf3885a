#include "easgd/optimizers/fused_optimizer.h"

#include <cmath>

#include "kernels/cpu/flat.h"

namespace easgd {

float FusedOptimizer::rate(std::int64_t step_number) const {
  double correction = 1;
  if (const auto* adam = std::get_if<kernels::Adam>(&rule_)) {
    const auto t = static_cast<double>(step_number);
    correction = std::sqrt(1 - std::pow(adam->beta2, t)) / (1 - std::pow(adam->beta1, t));
  }
  return static_cast<float>(learning_rate_ * correction);
}

void FusedOptimizer::step(const Step& step) {
  const float step_rate = rate(step.number);
  kernels::Update update{.rule = rule_,
                         .count = step.weights.size(),
                         .weights = step.weights.data(),
                         .gradients = step.gradients.data(),
                         .rate = &step_rate};
  for (std::size_t i = 0; i < slots_.size(); ++i) update.slots.at(i) = step.slots[i].data();
  kernels::cpu::update(update, 0, update.count);
}

}  // namespace easgd
