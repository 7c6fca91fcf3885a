#include "kernels/cpu/flat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/flat.cpp"
#include <hwy/foreach_target.h>  // Before any other Highway header.

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace easgd::kernels::cpu::HWY_NAMESPACE {
namespace {

/// The pointers that a rule reads, by value so that stores cannot be taken to alias them.
struct Operands {
  const float* gradients;
  float* first;
  float* second;
};

// A direction is what a rule subtracts from x, before the rate.

template <class D>
HWY_INLINE auto direction(D d, NoRule /*rule*/, Operands /*in*/, std::size_t /*i*/) {
  return hn::Zero(d);
}

template <class D>
HWY_INLINE auto direction(D d, Sgd /*rule*/, Operands in, std::size_t i) {
  return hn::LoadU(d, in.gradients + i);
}

template <class D>
HWY_INLINE auto direction(D d, Adagrad /*rule*/, Operands in, std::size_t i) {
  const auto g = hn::LoadU(d, in.gradients + i);
  const auto sum = hn::MulAdd(g, g, hn::LoadU(d, in.first + i));
  hn::StoreU(sum, d, in.first + i);
  // One Newton step brings x86's estimate of 1/√sum to float32's precision, without the divider.
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) {
    const auto guess = hn::ApproximateReciprocalSqrt(sum);
    const auto error = hn::NegMulAdd(hn::Mul(sum, guess), guess, hn::Set(d, 1));
    return hn::Mul(g, hn::MulAdd(hn::Mul(guess, hn::Set(d, 0.5F)), error, guess));
  } else {
    return hn::Div(g, hn::Sqrt(sum));
  }
}

template <class D>
HWY_INLINE auto direction(D d, Adam rule, Operands in, std::size_t i) {
  const auto g = hn::LoadU(d, in.gradients + i);
  const auto m = hn::MulAdd(hn::Set(d, rule.beta1), hn::LoadU(d, in.first + i),
                            hn::Mul(hn::Set(d, 1 - rule.beta1), g));
  const auto v = hn::MulAdd(hn::Set(d, rule.beta2), hn::LoadU(d, in.second + i),
                            hn::Mul(hn::Set(d, 1 - rule.beta2), hn::Mul(g, g)));
  hn::StoreU(m, d, in.first + i);
  hn::StoreU(v, d, in.second + i);
  return hn::Div(m, hn::Add(hn::Sqrt(v), hn::Set(d, rule.epsilon)));
}

template <class R>
void update_by(R rule, const Update& u, std::size_t begin, std::size_t end) {
  const Operands in{u.gradients, u.slots[0], u.slots[1]};
  const float rate = std::is_same_v<R, NoRule> ? 0 : *u.rate;
  float* const weights = u.weights;
  float* const staging = u.staging;
  const ElasticPass elastic = u.elastic;
  each_vector(begin, end, [=](auto d, std::size_t i) HWY_ATTR {
    auto x = hn::NegMulAdd(hn::Set(d, rate), direction(d, rule, in, i), hn::LoadU(d, weights + i));
    if (elastic.apply) x = hn::Sub(x, hn::LoadU(d, staging + i));
    if (elastic.snapshot) hn::StoreU(x, d, staging + i);
    hn::StoreU(x, d, weights + i);
  });
}

}  // namespace

void update_lanes(const Update& u, std::size_t begin, std::size_t end) {
  std::visit([&](auto rule) { update_by(rule, u, begin, end); }, u.rule);
}

void trade_lanes(float* center, float* local, float moving_rate, std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    const auto c = hn::LoadU(d, center + i);
    const auto delta = hn::Mul(hn::Set(d, moving_rate), hn::Sub(hn::LoadU(d, local + i), c));
    hn::StoreU(hn::Add(c, delta), d, center + i);
    hn::StoreU(delta, d, local + i);
  });
}

double squares_lanes(const float* values, std::size_t count) {
  // Summed a block at a time, because float32 would lose the small terms of a long sum.
  const hn::ScalableTag<float> d;
  const std::size_t block = 64 * hn::Lanes(d);
  double total = 0;
  std::size_t i = 0;
  while (i + block <= count) {
    auto sum = hn::Zero(d);
    for (const std::size_t end = i + block; i < end; i += hn::Lanes(d)) {
      sum = hn::MulAdd(hn::LoadU(d, values + i), hn::LoadU(d, values + i), sum);
    }
    total += hn::GetLane(hn::SumOfLanes(d, sum));
  }
  for (; i < count; ++i) total += values[i] * values[i];
  return total;
}

void subtract_lanes(float* from, const float* amount, std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    hn::StoreU(hn::Sub(hn::LoadU(d, from + i), hn::LoadU(d, amount + i)), d, from + i);
  });
}

void scale_bytes_lanes(float* out, const std::uint8_t* in, float scale, std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    const hn::Rebind<std::uint8_t, decltype(d)> bytes;
    const hn::Rebind<std::int32_t, decltype(d)> integers;
    const auto values = hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(bytes, in + i)));
    hn::StoreU(hn::Mul(values, hn::Set(d, scale)), d, out + i);
  });
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace easgd::kernels::cpu {

HWY_EXPORT(update_lanes);
HWY_EXPORT(trade_lanes);
HWY_EXPORT(squares_lanes);
HWY_EXPORT(subtract_lanes);
HWY_EXPORT(scale_bytes_lanes);
HWY_EXPORT(target_name);

void update(const Update& update, std::size_t begin, std::size_t end) {
  HWY_DYNAMIC_DISPATCH(update_lanes)(update, begin, end);
}

void trade(float* center, float* local, float moving_rate, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(trade_lanes)(center, local, moving_rate, count);
}

double sum_of_squares(const float* values, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(squares_lanes)(values, count);
}

void subtract(float* from, const float* amount, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(subtract_lanes)(from, amount, count);
}

void scale_bytes(float* out, const std::uint8_t* in, float scale, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(scale_bytes_lanes)(out, in, scale, count);
}

const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace easgd::kernels::cpu
#endif
