#include <cmath>

#include "kernels/reference/reference.h"

namespace easgd::kernels::reference {
namespace {

float descent(NoRule /*rule*/, const Update& /*u*/, std::size_t /*i*/) { return 0; }

float descent(Sgd /*rule*/, const Update& u, std::size_t i) { return *u.rate * u.gradients[i]; }

float descent(Adagrad /*rule*/, const Update& u, std::size_t i) {
  const float g = u.gradients[i];
  u.slots[0][i] += g * g;
  return *u.rate * g / std::sqrt(u.slots[0][i]);
}

float descent(Adam rule, const Update& u, std::size_t i) {
  const float g = u.gradients[i];
  float& m = u.slots[0][i];
  float& v = u.slots[1][i];
  m = rule.beta1 * m + (1 - rule.beta1) * g;
  v = rule.beta2 * v + (1 - rule.beta2) * g * g;
  return *u.rate * m / (std::sqrt(v) + rule.epsilon);
}

}  // namespace

void update(const Update& update) {
  for (std::size_t i = 0; i < update.count; ++i) {
    float& x = update.weights[i];
    x -= std::visit([&](auto rule) { return descent(rule, update, i); }, update.rule);
    if (update.elastic.apply) x -= update.staging[i];
    if (update.elastic.snapshot) update.staging[i] = x;
  }
}

void add_squares(const float* values, std::size_t count, double* sum) {
  for (std::size_t i = 0; i < count; ++i) *sum += double{values[i]} * values[i];
}

void trade(float* center, float* local, float moving_rate, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) {
    local[i] = moving_rate * (local[i] - center[i]);
    center[i] += local[i];
  }
}

void subtract(float* from, const float* amount, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) from[i] -= amount[i];
}

void scale_bytes(float* out, const std::uint8_t* in, float scale, std::size_t count) {
  for (std::size_t i = 0; i < count; ++i) out[i] = static_cast<float>(in[i]) * scale;
}

}  // namespace easgd::kernels::reference
