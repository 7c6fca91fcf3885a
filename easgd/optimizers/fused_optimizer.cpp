#include "easgd/optimizers/fused_optimizer.h"

#include <cmath>

#include "kernels/cpu/flat.h"
#include "kernels/device.h"

namespace easgd {

kernels::Rates FusedOptimizer::rates(std::int64_t step_number, double rate_factor) const {
  const double rate = spec_.learning_rate * rate_factor;
  double correction = 1;
  if (const auto* adam = std::get_if<kernels::Adam>(&spec_.rule)) {
    const auto t = static_cast<double>(step_number);
    correction = std::sqrt(1 - std::pow(adam->beta2, t)) / (1 - std::pow(adam->beta1, t));
  }
  return {static_cast<float>(rate * correction), static_cast<float>(rate * spec_.weight_decay)};
}

void FusedOptimizer::step(const Step& step) {
  if (step.slots.size() < spec_.slots.size()) {
    throw Error("a wrapper must declare its inner optimizer's slots, and pass them on");
  }
  kernels::Update update{.rule = spec_.rule,
                         .count = step.weights.size(),
                         .weights = step.weights.data(),
                         .gradients = step.gradients.data(),
                         .rates = rates(step.number, step.rate_factor)};
  for (std::size_t i = 0; i < spec_.slots.size(); ++i) update.slots.at(i) = step.slots[i].data();
  if (step.device != nullptr) return step.device->update(update);
  kernels::cpu::update(update, 0, update.count);
}

}  // namespace easgd
