#include "kernels/cpu/narrow.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cfloat>
#include <cmath>
#include <cstdint>
#include <cstring>

#include "kernels/cpu/few_bits.h"
#include "kernels/cpu/flat.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/narrow.cpp"
#include <hwy/foreach_target.h>  // Before any other Highway header.

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace easgd::kernels::cpu::HWY_NAMESPACE {
namespace {

constexpr std::size_t kBlockWords = 1 + kPackedBlock / 4;

/// Gives the values as they were stored.
template <class D, class V>
HWY_INLINE V store_bf16(D d, V values, float* words, std::size_t i) {
  const hn::RebindToUnsigned<D> du;
  const hn::RebindToSigned<D> di;
  // The carry out of a NaN's payload could make it a zero.
  const auto bits = hn::IfThenElse(hn::RebindMask(du, hn::Eq(values, values)),
                                   hn::BitCast(du, values), hn::Set(du, 0x7fc00000));
  const auto odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(du, 1));
  const auto upper = hn::ShiftRight<16>(hn::Add(hn::Add(bits, hn::Set(du, 0x7fff)), odd));
  const hn::Rebind<std::uint16_t, D> halves;
  hn::StoreU(hn::DemoteTo(halves, hn::BitCast(di, upper)), halves,
             reinterpret_cast<std::uint16_t*>(words) + i);
  return hn::BitCast(d, hn::ShiftLeft<16>(upper));
}

/// `values` is aligned, and padded with zeros. A `sum` that is not null gains them as rounded.
void pack_block(float* words, const float* values, std::size_t count, float* sum) {
  const hn::CappedTag<float, 16> whole;
  auto largest = hn::Zero(whole);
  for (std::size_t i = 0; i < count; i += hn::Lanes(whole))
    largest = hn::Max(largest, hn::Abs(hn::Load(whole, values + i)));
  const float scale = exact_scale(hn::GetLane(hn::MaxOfLanes(whole, largest)), 127);
  const float inverse = scale > 0 ? 1 / scale : 0;
  std::memcpy(words, &scale, sizeof scale);
  auto* multiples = reinterpret_cast<std::int8_t*>(words + 1);
  each_vector(0, count, [&](auto d, std::size_t i) HWY_ATTR {
    const hn::Rebind<std::int8_t, decltype(d)> bytes;
    const auto steps = hn::NearestInt(hn::Mul(hn::LoadU(d, values + i), hn::Set(d, inverse)));
    hn::StoreU(hn::DemoteTo(bytes, steps), bytes, multiples + i);
    if (sum == nullptr) return;
    hn::StoreU(hn::MulAdd(hn::ConvertTo(d, steps), hn::Set(d, scale), hn::LoadU(d, sum + i)), d,
               sum + i);
  });
  std::memset(multiples + count, 0, -count % 4);
}

/// All of the block is read before any is written, so `reply` may lie at or before `request`.
void pull_block(float* center, const float* request, float* reply, float rate, std::size_t count,
                bool moves_center) {
  HWY_ALIGN std::array<float, kPackedBlock> pulls{};
  each_vector(0, count, [&](auto d, std::size_t i) HWY_ATTR {
    const auto gap = hn::Sub(load_bf16(d, request, i), hn::LoadU(d, center + i));
    hn::StoreU(hn::Mul(hn::Set(d, rate), gap), d, pulls.data() + i);
  });
  pack_block(reply, pulls.data(), count, moves_center ? center : nullptr);
}

}  // namespace

void pack_lanes(Packing packing, float* words, const float* values, std::size_t count) {
  if (packing == Packing::kBf16) {
    if (count % 2 != 0) words[count / 2] = 0;
    return each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
      fetch_ahead(values + i);
      store_bf16(d, hn::LoadU(d, values + i), words, i);
    });
  }
  for (std::size_t first = 0; first < count; first += kPackedBlock, words += kBlockWords) {
    const std::size_t length = std::min(kPackedBlock, count - first);
    HWY_ALIGN std::array<float, kPackedBlock> block{};
    std::copy_n(values + first, length, block.data());
    pack_block(words, block.data(), length, nullptr);
    if (!all_within(block.data(), length, FLT_MAX)) *words = NAN;
  }
}

bool bf16_within_lanes(const float* request, std::size_t count, float limit) {
  // Without its sign, a value's bits order as its size does, with infinity and NaN last.
  const hn::ScalableTag<std::int16_t> d;
  const auto* halves = reinterpret_cast<const std::int16_t*>(request);
  auto largest = hn::Zero(d);
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d))
    largest = hn::Max(largest, hn::And(hn::LoadU(d, halves + i), hn::Set(d, 0x7fff)));
  const auto most = static_cast<std::int16_t>(std::bit_cast<std::uint32_t>(limit) >> 16U);
  bool within = hn::AllFalse(d, hn::Gt(largest, hn::Set(d, most)));
  for (std::int16_t half = 0; i < count; ++i) {
    std::memcpy(&half, halves + i, sizeof half);
    within = within && (half & 0x7fff) <= most;
  }
  return within;
}

void elastic_pull_packed_lanes(Packing packing, float* center, float* request, float rate,
                               std::size_t count, bool moves_center) {
  if (packing == Packing::kBf16) {
    return each_vector(0, count, [=](auto d, std::size_t i) HWY_ATTR {
      const auto c = hn::LoadU(d, center + i);
      const auto pull = hn::Mul(hn::Set(d, rate), hn::Sub(load_bf16(d, request, i), c));
      const auto rounded = store_bf16(d, pull, request, i);
      if (moves_center) hn::StoreU(hn::Add(c, rounded), d, center + i);
    });
  }
  for (std::size_t first = 0; first < count; first += kPackedBlock) {
    pull_block(center + first, request + first / 2, request + first / kPackedBlock * kBlockWords,
               rate, std::min(kPackedBlock, count - first), moves_center);
  }
}

void unpack_lanes(Packing packing, float* to, const float* reply, float factor, std::size_t count) {
  const auto put = [factor](auto d, auto value, float* at) HWY_ATTR {
    hn::StoreU(factor == 0 ? value : hn::MulAdd(hn::Set(d, factor), value, hn::LoadU(d, at)), d,
               at);
  };
  if (packing == Packing::kBf16) {
    return each_vector(
        0, count, [=](auto d, std::size_t i) HWY_ATTR { put(d, load_bf16(d, reply, i), to + i); });
  }
  for (std::size_t first = 0; first < count; first += kPackedBlock, reply += kBlockWords) {
    const float scale = *reply;
    const auto* multiples = reinterpret_cast<const std::int8_t*>(reply + 1);
    each_vector(0, std::min(kPackedBlock, count - first), [=](auto d, std::size_t i) HWY_ATTR {
      const auto bytes = hn::LoadU(hn::Rebind<std::int8_t, decltype(d)>(), multiples + i);
      const auto steps = hn::ConvertTo(d, hn::PromoteTo(hn::RebindToSigned<decltype(d)>(), bytes));
      put(d, hn::Mul(steps, hn::Set(d, scale)), to + first + i);
    });
  }
}

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace easgd::kernels::cpu {

HWY_EXPORT(pack_lanes);
HWY_EXPORT(bf16_within_lanes);
HWY_EXPORT(elastic_pull_packed_lanes);
HWY_EXPORT(unpack_lanes);

void pack(Packing packing, float* words, const float* values, std::size_t count) {
  if (has_few_bits(packing)) return pack_few_bits(packing, words, values, count);
  HWY_DYNAMIC_DISPATCH(pack_lanes)(packing, words, values, count);
}

void unpack(Packing packing, float* to, const float* words, float factor, std::size_t count) {
  if (has_few_bits(packing)) return unpack_few_bits(packing, to, words, factor, count);
  HWY_DYNAMIC_DISPATCH(unpack_lanes)(packing, to, words, factor, count);
}

bool packed_within(Packing packing, const float* words, std::size_t count, float limit) {
  if (has_few_bits(packing)) return few_bits_within(packing, words, count, limit);
  if (packing == Packing::kBf16)
    return HWY_DYNAMIC_DISPATCH(bf16_within_lanes)(words, count, limit);
  for (std::size_t first = 0; first < count; first += kPackedBlock) {
    if (!(127 * std::abs(words[packed_words(packing, first)]) <= limit)) return false;
  }
  return true;
}

void elastic_pull_packed(Packing packing, float* center, float* words, float moving_rate,
                         std::size_t count, bool moves_center) {
  if (has_few_bits(packing))
    return elastic_pull_few_bits(packing, center, words, moving_rate, count, moves_center);
  HWY_DYNAMIC_DISPATCH(elastic_pull_packed_lanes)
  (packing, center, words, moving_rate, count, moves_center);
}

}  // namespace easgd::kernels::cpu
#endif
