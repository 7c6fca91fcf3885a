#include "kernels/cpu/few_bits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/few_bits.cpp"
#include <hwy/foreach_target.h>  // Before any other Highway header.

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace easgd::kernels::cpu::HWY_NAMESPACE {
namespace {

using Floats = hn::CappedTag<float, 16>;
using Integers = hn::RebindToSigned<Floats>;

constexpr std::size_t kInt4Words = kPackedBlock / 8;
constexpr std::size_t kInt2Words = kPackedBlock / 16;

using Block = std::array<float, kPackedBlock>;

/// Fills a block from value_at(tag, index), padded with zeros. Gives the largest size, or NaN if
/// any value is not finite.
template <class ValueAt>
HWY_INLINE float fill_block(Block& block, std::size_t first, std::size_t count, ValueAt value_at) {
  const Floats d;
  const Integers di;
  // Without its sign, a float's bits order as its size does, with infinity and NaN last.
  auto largest = hn::Zero(di);
  const auto put = [&](auto values, std::size_t i) HWY_ATTR {
    hn::Store(values, d, block.data() + i);
    largest = hn::Max(largest, hn::BitCast(di, hn::Abs(values)));
  };
  if (count == kPackedBlock) {
    for (std::size_t i = 0; i < kPackedBlock; i += hn::Lanes(d)) put(value_at(d, first + i), i);
  } else {
    for (std::size_t i = 0; i < kPackedBlock; ++i)
      block[i] = i < count ? hn::GetLane(value_at(hn::CappedTag<float, 1>(), first + i)) : 0;
    for (std::size_t i = 0; i < kPackedBlock; i += hn::Lanes(d))
      put(hn::Load(d, block.data() + i), i);
  }
  const auto size = std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(di, largest)));
  return std::isfinite(size) ? size : NAN;
}

void pack_int4(float* words, const float* block, float largest) {
  const Floats d;
  const Integers di;
  const float scale = *words = exact_scale(largest, 7);
  const auto inverse = hn::Set(d, scale > 0 ? 1 / scale : 0);
  for (std::size_t word = 0; word < kInt4Words; word += hn::Lanes(d)) {
    auto codes = hn::Zero(di);
    HWY_UNROLL(8)
    for (std::size_t place = 8; place > 0; --place) {
      const auto steps =
          hn::NearestInt(hn::Mul(hn::LoadU(d, block + (place - 1) * kInt4Words + word), inverse));
      codes = hn::Or(hn::ShiftLeft<4>(codes), hn::And(steps, hn::Set(di, 15)));
    }
    hn::StoreU(hn::BitCast(d, codes), d, words + 1 + word);
  }
}

/// Two sizes that follow the block serve a few large values among zeros as well as a bell curve.
void pack_int2(float* words, const float* block, std::size_t count, float largest) {
  const Floats d;
  const Integers di;
  float threshold = kFirstInt2Threshold * largest;
  float small = 0;
  float large = 0;
  for (int pass = 0; pass < kInt2Passes; ++pass) {
    auto below = hn::Zero(d);
    auto above = hn::Zero(d);
    std::size_t larger = 0;
    for (std::size_t i = 0; i < kPackedBlock; i += hn::Lanes(d)) {
      const auto sizes = hn::Abs(hn::LoadU(d, block + i));
      const auto is_large = hn::Gt(sizes, hn::Set(d, threshold));
      below = hn::Add(below, hn::IfThenZeroElse(is_large, sizes));
      above = hn::Add(above, hn::IfThenElseZero(is_large, sizes));
      larger += hn::CountTrue(d, is_large);
    }
    large = hn::GetLane(hn::SumOfLanes(d, above)) /
            static_cast<float>(std::max<std::size_t>(larger, 1));
    small = larger < count
                ? hn::GetLane(hn::SumOfLanes(d, below)) / static_cast<float>(count - larger)
                : large;
    if (larger == 0) large = small;
    threshold = (small + large) / 2;
  }
  *words = std::bit_cast<float>(int2_sizes(small, large, largest));
  for (std::size_t word = 0; word < kInt2Words; word += hn::Lanes(d)) {
    auto codes = hn::Zero(di);
    for (std::size_t place = 16; place-- > 0;) {
      const auto values = hn::LoadU(d, block + place * kInt2Words + word);
      const auto is_large = hn::RebindMask(di, hn::Gt(hn::Abs(values), hn::Set(d, threshold)));
      const auto sign = hn::And(hn::ShiftRight<30>(hn::BitCast(di, values)), hn::Set(di, 2));
      codes = hn::Or(hn::ShiftLeft<2>(codes),
                     hn::Or(sign, hn::IfThenElseZero(is_large, hn::Set(di, 1))));
    }
    hn::StoreU(hn::BitCast(d, codes), d, words + 1 + word);
  }
}

/// `value_of` turns the highest `Bits` of each word into floats. It goes through memory in order.
template <int Bits, class ValueOf>
HWY_INLINE void unpack_codes(float* to, const float* base, const float* words, float factor,
                             ValueOf value_of) {
  constexpr std::size_t kWords = kPackedBlock * Bits / 32;
  const Floats d;
  const auto each_value = [&](auto put) HWY_ATTR {
    for (int shift = 32 - Bits; shift >= 0; shift -= Bits, to += kWords, base += kWords) {
      for (std::size_t i = 0; i < kWords; i += hn::Lanes(d)) {
        fetch_ahead(to + i);
        const auto codes = hn::BitCast(Integers(), hn::LoadU(d, words + i));
        hn::StoreU(put(value_of(hn::ShiftLeftSame(codes, shift)), base + i), d, to + i);
      }
    }
  };
  if (factor == 0)
    return each_value([](auto values, const float* /*at*/) HWY_ATTR { return values; });
  each_value([&](auto values, const float* at)
                 HWY_ATTR { return hn::MulAdd(hn::Set(d, factor), values, hn::LoadU(d, at)); });
}

/// to = the values; or, unless `factor` is 0, to = base + factor * the values.
void unpack_whole_block(Packing packing, float* to, const float* base, const float* words,
                        float factor) {
  const Floats d;
  const Integers di;
  if (packing == Packing::kInt4) {
    return unpack_codes<4>(to, base, words + 1, factor, [&, scale = *words](auto codes) HWY_ATTR {
      return hn::Mul(hn::ConvertTo(d, hn::ShiftRight<28>(codes)), hn::Set(d, scale));
    });
  }
  const auto sizes = hn::Set(di, std::bit_cast<std::int32_t>(*words));
  const auto small = hn::BitCast(d, hn::ShiftLeft<16>(sizes));
  const auto large = hn::BitCast(d, hn::ShiftLeft<16>(hn::ShiftRight<16>(sizes)));
  unpack_codes<2>(to, base, words + 1, factor, [&](auto codes) HWY_ATTR {
    const auto is_large = hn::RebindMask(d, hn::TestBit(codes, hn::Set(di, 1 << 30)));
    return hn::CopySign(hn::IfThenElse(is_large, large, small), hn::BitCast(d, codes));
  });
}

void unpack_block(Packing packing, float* to, const float* base, const float* words, float factor,
                  std::size_t count) {
  if (count == kPackedBlock) return unpack_whole_block(packing, to, base, words, factor);
  Block padded{};
  std::copy_n(base, count, padded.data());
  unpack_whole_block(packing, padded.data(), padded.data(), words, factor);
  std::copy_n(padded.data(), count, to);
}

/// Packs what value_at(tag, index) gives. Unless `sum` is null, sum = base + that, as it was
/// rounded. All of a block is read before any of it is written.
template <class ValueAt>
HWY_INLINE void pack_blocks(Packing packing, float* words, const float* base, float* sum,
                            std::size_t count, ValueAt value_at) {
  HWY_ALIGN Block block;
  for (std::size_t first = 0; first < count; first += kPackedBlock) {
    const std::size_t length = std::min(kPackedBlock, count - first);
    const float largest = fill_block(block, first, length, value_at);
    float* own = words + packed_words(packing, first);
    packing == Packing::kInt4 ? pack_int4(own, block.data(), largest)
                              : pack_int2(own, block.data(), length, largest);
    if (sum != nullptr) unpack_block(packing, sum + first, base + first, own, 1, length);
  }
}

}  // namespace

void pack_few_bits_lanes(Packing packing, float* words, const float* values, std::size_t count) {
  pack_blocks(packing, words, nullptr, nullptr, count, [=](auto d, std::size_t i) HWY_ATTR {
    fetch_ahead(values + i);
    return hn::LoadU(d, values + i);
  });
}

void pack_change_lanes(Packing packing, float* words, const float* values, const float* base,
                       float* sum, std::size_t count) {
  pack_blocks(packing, words, base, sum, count, [=](auto d, std::size_t i) HWY_ATTR {
    fetch_ahead(values + i);
    fetch_ahead(base + i);
    return hn::Sub(hn::LoadU(d, values + i), hn::LoadU(d, base + i));
  });
}

void elastic_pull_few_bits_lanes(Packing packing, float* center, float* words, float rate,
                                 std::size_t count, bool moves_center) {
  float* sum = moves_center ? center : nullptr;
  pack_blocks(packing, words, center, sum, count, [=](auto d, std::size_t i) HWY_ATTR {
    fetch_ahead(center + i);
    return hn::Mul(hn::Set(d, rate), hn::Sub(load_bf16(d, words, i), hn::LoadU(d, center + i)));
  });
}

void unpack_few_bits_lanes(Packing packing, float* to, const float* words, float factor,
                           std::size_t count) {
  for (std::size_t first = 0; first < count; first += kPackedBlock) {
    unpack_block(packing, to + first, to + first, words + packed_words(packing, first), factor,
                 std::min(kPackedBlock, count - first));
  }
}

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace easgd::kernels::cpu {

HWY_EXPORT(pack_few_bits_lanes);
HWY_EXPORT(pack_change_lanes);
HWY_EXPORT(elastic_pull_few_bits_lanes);
HWY_EXPORT(unpack_few_bits_lanes);

void pack_few_bits(Packing packing, float* words, const float* values, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(pack_few_bits_lanes)(packing, words, values, count);
}

void unpack_few_bits(Packing packing, float* to, const float* words, float factor,
                     std::size_t count) {
  HWY_DYNAMIC_DISPATCH(unpack_few_bits_lanes)(packing, to, words, factor, count);
}

void elastic_pull_few_bits(Packing packing, float* center, float* words, float moving_rate,
                           std::size_t count, bool moves_center) {
  HWY_DYNAMIC_DISPATCH(elastic_pull_few_bits_lanes)
  (packing, center, words, moving_rate, count, moves_center);
}

void pack_change(Packing packing, float* words, const float* values, const float* base, float* sum,
                 std::size_t count) {
  HWY_DYNAMIC_DISPATCH(pack_change_lanes)(packing, words, values, base, sum, count);
}

bool few_bits_within(Packing packing, const float* words, std::size_t count, float limit) {
  const auto is_within = [&](float value) { return std::abs(value) <= limit; };
  for (std::size_t first = 0; first < count; first += kPackedBlock) {
    const float head = words[packed_words(packing, first)];
    const auto bits = std::bit_cast<std::uint32_t>(head);
    if (packing == Packing::kInt4 ? !is_within(7 * head)
                                  : !is_within(std::bit_cast<float>(bits << 16U)) ||
                                        !is_within(std::bit_cast<float>(bits & 0xffff0000U)))
      return false;
  }
  return true;
}

}  // namespace easgd::kernels::cpu
#endif
