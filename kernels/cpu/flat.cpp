#include "kernels/cpu/flat.h"

#include <algorithm>
#include <cmath>
#include <span>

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
  float* third;
  float rate;
};

/// mean = keep * mean + (1 - keep) * value
template <class D, class V>
HWY_INLINE V blend_into(D d, float* mean, float keep, V value) {
  const V next =
      hn::MulAdd(hn::Set(d, keep), hn::LoadU(d, mean), hn::Mul(hn::Set(d, 1 - keep), value));
  hn::StoreU(next, d, mean);
  return next;
}

template <class D, class V>
HWY_INLINE V power(D d, V base, float exponent) {
  if (exponent == 0.5F) return hn::Sqrt(base);
  std::array<float, HWY_MAX_BYTES / sizeof(float)> lanes;
  hn::StoreU(base, d, lanes.data());
  for (std::size_t k = 0; k < hn::Lanes(d); ++k) lanes[k] = std::pow(lanes[k], exponent);
  return hn::LoadU(d, lanes.data());
}

// A descent is what a rule subtracts from x.

template <class D, class V>
HWY_INLINE V descent(D d, Sgd /*rule*/, V /*x*/, V g, Operands in, std::size_t /*i*/) {
  return hn::Mul(hn::Set(d, in.rate), g);
}

template <class D, class V>
HWY_INLINE V descent(D d, Momentum rule, V /*x*/, V g, Operands in, std::size_t i) {
  const V momentum = hn::Set(d, rule.momentum);
  const V m = hn::MulAdd(momentum, hn::LoadU(d, in.first + i), g);
  hn::StoreU(m, d, in.first + i);
  return hn::Mul(hn::Set(d, in.rate), rule.nesterov ? hn::MulAdd(momentum, m, g) : m);
}

template <class D, class V>
HWY_INLINE V descent(D d, Adagrad /*rule*/, V /*x*/, V g, Operands in, std::size_t i) {
  const V sum = hn::MulAdd(g, g, hn::LoadU(d, in.first + i));
  hn::StoreU(sum, d, in.first + i);
  const V scaled = hn::Mul(hn::Set(d, in.rate), g);
  // One Newton step brings x86's estimate of 1/√sum to float32's precision, without the divider.
  if constexpr (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3) {
    const V guess = hn::ApproximateReciprocalSqrt(sum);
    const V error = hn::NegMulAdd(hn::Mul(sum, guess), guess, hn::Set(d, 1));
    return hn::Mul(scaled, hn::MulAdd(hn::Mul(guess, hn::Set(d, 0.5F)), error, guess));
  } else {
    return hn::Div(scaled, hn::Sqrt(sum));
  }
}

template <class D, class V, bool Centered>
HWY_INLINE V descent(D d, RmsProp<Centered> rule, V /*x*/, V g, Operands in, std::size_t i) {
  V spread = blend_into(d, in.first + i, rule.decay, hn::Mul(g, g));
  if constexpr (Centered) {
    const V mean = blend_into(d, in.third + i, rule.decay, g);
    spread = hn::Max(hn::NegMulAdd(mean, mean, spread), hn::Zero(d));
  }
  const V root = hn::Sqrt(hn::Add(spread, hn::Set(d, rule.epsilon)));
  const V step = hn::MulAdd(hn::Set(d, rule.momentum), hn::LoadU(d, in.second + i),
                            hn::Div(hn::Mul(hn::Set(d, in.rate), g), root));
  hn::StoreU(step, d, in.second + i);
  return step;
}

template <class D, class V>
HWY_INLINE V descent(D d, Adam rule, V /*x*/, V g, Operands in, std::size_t i) {
  const V m = blend_into(d, in.first + i, rule.beta1, g);
  const V v = blend_into(d, in.second + i, rule.beta2, hn::Mul(g, g));
  return hn::Div(hn::Mul(hn::Set(d, in.rate), m), hn::Add(hn::Sqrt(v), hn::Set(d, rule.epsilon)));
}

template <class D, class V>
HWY_INLINE V descent(D d, Ftrl rule, V x, V g, Operands in, std::size_t i) {
  const V before = hn::LoadU(d, in.first + i);
  const V sum = hn::MulAdd(g, g, before);
  const V scale = power(d, sum, rule.power);
  const V rate = hn::Set(d, in.rate);
  const V growth = hn::Div(hn::Sub(scale, power(d, before, rule.power)), rate);
  const V z = hn::MulAdd(hn::Sub(hn::Set(d, 2 * rule.shrinkage), growth), x,
                         hn::Add(hn::LoadU(d, in.second + i), g));
  hn::StoreU(sum, d, in.first + i);
  hn::StoreU(z, d, in.second + i);
  const V inside = hn::Min(hn::Max(z, hn::Set(d, -rule.l1)), hn::Set(d, rule.l1));
  const V stiffness = hn::Add(hn::Div(scale, rate), hn::Set(d, 2 * rule.l2));
  return hn::Sub(x, hn::Div(hn::Sub(inside, z), stiffness));
}

/// Without `Extras`, weight decay and the lookahead cost the common step nothing.
template <bool Extras, class R>
void update_by(R rule, const Update& u, Rates rates, std::size_t begin, std::size_t end) {
  const Operands in{u.gradients, u.slots[0], u.slots[1], u.slots[2], rates.rate};
  float* const weights = u.weights;
  float* const staging = u.staging;
  const ElasticPass elastic = u.elastic;
  const Lookahead ahead = u.lookahead;
  each_vector(begin, end, [=](auto d, std::size_t i) HWY_ATTR {
    auto x = hn::LoadU(d, weights + i);
    if constexpr (Extras) x = hn::NegMulAdd(hn::Set(d, rates.decay), x, x);
    auto lead = hn::Zero(d);
    if (Extras && ahead.velocity != nullptr) {
      lead = hn::Mul(hn::Set(d, ahead.momentum), hn::LoadU(d, ahead.velocity + i));
    }
    if constexpr (!std::is_same_v<R, NoRule>) {
      const auto step = descent(d, rule, x, hn::LoadU(d, in.gradients + i), in, i);
      x = hn::Sub(x, step);
      if (Extras && ahead.velocity != nullptr) {
        const auto velocity = hn::Sub(lead, step);
        hn::StoreU(velocity, d, ahead.velocity + i);
        lead = hn::Mul(hn::Set(d, ahead.momentum), velocity);
        x = hn::Add(x, lead);
      }
    }
    if (elastic.apply) x = hn::Sub(x, hn::LoadU(d, staging + i));
    if (elastic.snapshot) hn::StoreU(hn::Sub(x, lead), d, staging + i);
    hn::StoreU(x, d, weights + i);
  });
}

}  // namespace

void update_lanes(const Update& u, std::size_t begin, std::size_t end) {
  const Rates rates = u.live_rates != nullptr ? *u.live_rates : u.rates;
  const bool extras = rates.decay != 0 || u.lookahead.velocity != nullptr;
  std::visit(
      [&](auto rule) {
        extras ? update_by<true>(rule, u, rates, begin, end)
               : update_by<false>(rule, u, rates, begin, end);
      },
      u.rule);
}

void condition_lanes(const GradientPass& given, std::size_t begin, std::size_t end) {
  const GradientPass pass = given;
  float factor = pass.multiplier;
  if (pass.squared_norm != nullptr) {
    const auto norm = static_cast<float>(std::sqrt(*pass.squared_norm));
    factor *= pass.limit / std::max(norm, pass.limit);
  }
  if (factor == 1 && pass.weights == nullptr) return;
  each_vector(begin, end, [=](auto d, std::size_t i) HWY_ATTR {
    auto g = hn::LoadU(d, pass.gradients + i);
    if (pass.weights != nullptr) {
      const auto x = hn::LoadU(d, pass.weights + i);
      g = hn::MulAdd(hn::Set(d, pass.l2), x, g);
      if (pass.center != nullptr) {
        g = hn::MulAdd(hn::Set(d, pass.rho), hn::Sub(x, hn::LoadU(d, pass.center + i)), g);
      }
    }
    hn::StoreU(hn::Mul(g, hn::Set(d, factor)), d, pass.gradients + i);
  });
}

void elastic_pull_lanes(float* center, float* local, float moving_rate, std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    const auto c = hn::LoadU(d, center + i);
    const auto delta = hn::Mul(hn::Set(d, moving_rate), hn::Sub(hn::LoadU(d, local + i), c));
    hn::StoreU(hn::Add(c, delta), d, center + i);
    hn::StoreU(delta, d, local + i);
  });
}

void move_center_lanes(NesterovMove move, float* center, float* momentum, const float* change,
                       std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    fetch_ahead(center + i);
    fetch_ahead(momentum + i);
    const auto own = hn::LoadU(d, change + i);
    const auto m = hn::MulSub(hn::Set(d, move.keep), hn::LoadU(d, momentum + i), own);
    const auto c = hn::MulAdd(hn::Set(d, move.of_change), own, hn::LoadU(d, center + i));
    hn::StoreU(m, d, momentum + i);
    hn::StoreU(hn::MulAdd(hn::Set(d, move.of_momentum), m, c), d, center + i);
  });
}

bool within_lanes(const float* values, std::size_t count, float limit) {
  // Without its sign, a float's bits order as its size does, with infinity and NaN last.
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> bits;
  auto largest = hn::Zero(bits);
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    largest = hn::Max(largest, hn::BitCast(bits, hn::Abs(hn::LoadU(d, values + i))));
  }
  return hn::AllFalse(bits, hn::Gt(largest, hn::BitCast(bits, hn::Set(d, limit)))) &&
         std::all_of(values + i, values + count, [=](float x) { return std::abs(x) <= limit; });
}

void mix_lanes(float* to, float keep, const float* from, float take, std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    const auto kept = hn::Mul(hn::Set(d, keep), hn::LoadU(d, to + i));
    hn::StoreU(hn::MulAdd(hn::Set(d, take), hn::LoadU(d, from + i), kept), d, to + i);
  });
}

/// Of term(tag, index), a block at a time, because float32 would lose the small terms of a long
/// sum.
template <class Term>
HWY_INLINE double sum_squared(std::size_t count, Term term) {
  const hn::ScalableTag<float> d;
  const std::size_t block = 64 * hn::Lanes(d);
  double total = 0;
  std::size_t i = 0;
  while (i + block <= count) {
    auto sum = hn::Zero(d);
    for (const std::size_t end = i + block; i < end; i += hn::Lanes(d)) {
      const auto value = term(d, i);
      sum = hn::MulAdd(value, value, sum);
    }
    total += hn::GetLane(hn::SumOfLanes(d, sum));
  }
  for (; i < count; ++i) {
    const float value = hn::GetLane(term(hn::CappedTag<float, 1>(), i));
    total += value * value;
  }
  return total;
}

double squares_lanes(const float* values, std::size_t count) {
  return sum_squared(count,
                     [=](auto d, std::size_t i) HWY_ATTR { return hn::LoadU(d, values + i); });
}

double distance_lanes(const float* a, const float* b, std::size_t count) {
  return sum_squared(count, [=](auto d, std::size_t i) HWY_ATTR {
    return hn::Sub(hn::LoadU(d, a + i), hn::LoadU(d, b + i));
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

void scale_floats_lanes(float* out, const float* in, float scale, std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    hn::StoreU(hn::Mul(hn::LoadU(d, in + i), hn::Set(d, scale)), d, out + i);
  });
}

void standardize_lanes(float* values, const float* offsets, const float* factors,
                       std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    const auto value = hn::LoadU(d, values + i);
    const auto made = hn::Mul(hn::Sub(value, hn::LoadU(d, offsets + i)), hn::LoadU(d, factors + i));
    hn::StoreU(hn::IfThenElseZero(hn::Eq(value, value), made), d, values + i);
  });
}

const char* target_name() { return hwy::TargetName(HWY_TARGET); }

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace easgd::kernels::cpu {

HWY_EXPORT(update_lanes);
HWY_EXPORT(elastic_pull_lanes);
HWY_EXPORT(move_center_lanes);
HWY_EXPORT(squares_lanes);
HWY_EXPORT(distance_lanes);
HWY_EXPORT(condition_lanes);
HWY_EXPORT(within_lanes);
HWY_EXPORT(mix_lanes);
HWY_EXPORT(scale_bytes_lanes);
HWY_EXPORT(scale_floats_lanes);
HWY_EXPORT(standardize_lanes);
HWY_EXPORT(target_name);

void update(const Update& update, std::size_t begin, std::size_t end) {
  HWY_DYNAMIC_DISPATCH(update_lanes)(update, begin, end);
}

namespace {

/// Starts the next rows' state on its way, and gives where it stopped. A large table's is in
/// neither the cache nor the TLB, and those misses overlap only if nothing comes between them.
template <class Iterator>
Iterator prefetch_state(const Update& whole, Iterator first, Iterator end) {
  const Iterator last = first + std::min<std::ptrdiff_t>(end - first, 128);
  for (const float* slot : whole.slots) {
    for (auto use = first; slot != nullptr && use != last && use->row != RowUse::kUnused; ++use)
      __builtin_prefetch(slot + use->row * whole.rows.width, 1);
  }
  return last;
}

}  // namespace

void update_rows(const Update& whole) {
  const std::span uses(whole.rows.uses, whole.count);
  const std::size_t width = whole.rows.width;
  std::array<float, 256> sum;
  auto fetched = uses.begin();
  for (auto first = uses.begin(); first != uses.end() && first->row != RowUse::kUnused;) {
    const auto last =
        std::find_if(first, uses.end(), [&](RowUse use) { return use.row != first->row; });
    if (first >= fetched) fetched = prefetch_state(whole, first, uses.end());
    for (std::size_t column = 0; column < width; column += sum.size()) {
      const std::size_t count = std::min(sum.size(), width - column);
      std::copy_n(whole.gradients + first->position * width + column, count, sum.data());
      for (auto use = first + 1; use != last; ++use) {
        mix(sum.data(), 1, whole.gradients + use->position * width + column, 1, count);
      }
      Update part = whole;
      part.gradients = sum.data();
      for (float** table : {&part.weights, &part.slots[0], &part.slots[1], &part.slots[2],
                            &part.lookahead.velocity}) {
        if (*table != nullptr) *table += first->row * width + column;
      }
      update(part, 0, count);
    }
    first = last;
  }
}

void elastic_pull(float* center, float* local, float moving_rate, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(elastic_pull_lanes)(center, local, moving_rate, count);
}

void move_center(NesterovMove move, float* center, float* momentum, const float* change,
                 std::size_t count) {
  HWY_DYNAMIC_DISPATCH(move_center_lanes)(move, center, momentum, change, count);
}

double sum_of_squares(const float* values, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(squares_lanes)(values, count);
}

double squared_distance(const float* a, const float* b, std::size_t count) {
  return HWY_DYNAMIC_DISPATCH(distance_lanes)(a, b, count);
}

void condition(const GradientPass& pass, std::size_t begin, std::size_t end) {
  HWY_DYNAMIC_DISPATCH(condition_lanes)(pass, begin, end);
}

bool all_within(const float* values, std::size_t count, float limit) {
  return HWY_DYNAMIC_DISPATCH(within_lanes)(values, count, limit);
}

void mix(float* to, float keep, const float* from, float take, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(mix_lanes)(to, keep, from, take, count);
}

void scale_bytes(float* out, const std::uint8_t* in, float scale, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(scale_bytes_lanes)(out, in, scale, count);
}

void scale_floats(float* out, const float* in, float scale, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(scale_floats_lanes)(out, in, scale, count);
}

void standardize(float* values, const float* offsets, const float* factors, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(standardize_lanes)(values, offsets, factors, count);
}

const char* instruction_set() { return HWY_DYNAMIC_DISPATCH(target_name)(); }

}  // namespace easgd::kernels::cpu
#endif
