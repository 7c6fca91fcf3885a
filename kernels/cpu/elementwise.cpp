#include "kernels/cpu/elementwise.h"

#include <algorithm>
#include <cmath>

#include "kernels/dropout_mask.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/elementwise.cpp"
#include <hwy/foreach_target.h>  // Before any other Highway header.

#include <hwy/contrib/math/math-inl.h>

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace easgd::kernels::cpu::HWY_NAMESPACE {
namespace {

template <class D, class V>
HWY_INLINE V mix_lanes(D d, V bits) {
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<16>(bits)), hn::Set(d, kMixFirst));
  bits = hn::Mul(hn::Xor(bits, hn::ShiftRight<13>(bits)), hn::Set(d, kMixSecond));
  return hn::Xor(bits, hn::ShiftRight<16>(bits));
}

}  // namespace

void pass_lanes(float* out, const float* in, const float* gate, std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    // Closing on "<= 0" lets a NaN through to the loss, where it is noticed.
    const auto closed = hn::Le(hn::LoadU(d, gate + i), hn::Zero(d));
    hn::StoreU(hn::IfThenZeroElse(closed, hn::LoadU(d, in + i)), d, out + i);
  });
}

void sum_rows_lanes(float* sums, const float* matrix, std::size_t rows, std::size_t columns) {
  std::fill_n(sums, columns, 0.0F);
  for (const float* row = matrix; row != matrix + rows * columns; row += columns) {
    each_vector(0, columns, [=](auto d, std::size_t i) HWY_ATTR {
      hn::StoreU(hn::Add(hn::LoadU(d, sums + i), hn::LoadU(d, row + i)), d, sums + i);
    });
  }
}

void drop_lanes(const Dropout& shape, std::uint64_t step_key, const float* in, float* out,
                std::size_t begin, std::size_t end) {
  const std::uint64_t key = step_key + shape.salt;
  const auto threshold = static_cast<std::int32_t>(dropout_threshold(shape.rate));
  const float scale = 1 / (1 - shape.rate);
  each_vector(begin, end, [=](auto d, std::size_t i) HWY_ATTR {
    const hn::RebindToUnsigned<decltype(d)> du;
    const hn::RebindToSigned<decltype(d)> di;
    auto bits = hn::Add(hn::Iota(du, 0), hn::Set(du, static_cast<std::uint32_t>(i)));
    bits = mix_lanes(du, hn::Xor(bits, hn::Set(du, static_cast<std::uint32_t>(key))));
    bits = mix_lanes(du, hn::Add(bits, hn::Set(du, static_cast<std::uint32_t>(key >> 32U))));
    const auto dropped = hn::Lt(hn::BitCast(di, hn::ShiftRight<8>(bits)), hn::Set(di, threshold));
    const auto scaled = hn::Mul(hn::LoadU(d, in + i), hn::Set(d, scale));
    hn::StoreU(hn::IfThenZeroElse(hn::RebindMask(d, dropped), scaled), d, out + i);
  });
}

void exp_lanes(float* values, std::size_t count) {
  each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
    hn::StoreU(hn::Exp(d, hn::LoadU(d, values + i)), d, values + i);
  });
}

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace easgd::kernels::cpu {

HWY_EXPORT(pass_lanes);
HWY_EXPORT(sum_rows_lanes);
HWY_EXPORT(drop_lanes);
HWY_EXPORT(exp_lanes);

void pass_where_positive(float* out, const float* in, const float* gate, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(pass_lanes)(out, in, gate, count);
}

void sum_rows(float* sums, const float* matrix, std::size_t rows, std::size_t columns) {
  HWY_DYNAMIC_DISPATCH(sum_rows_lanes)(sums, matrix, rows, columns);
}

void drop(const Dropout& shape, std::uint64_t key, const float* in, float* out, std::size_t begin,
          std::size_t end) {
  HWY_DYNAMIC_DISPATCH(drop_lanes)(shape, key, in, out, begin, end);
}

void exponentiate(float* values, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(exp_lanes)(values, count);
}

}  // namespace easgd::kernels::cpu
#endif
