#include "kernels/cpu/few_bits.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <functional>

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

/// NaN if any value is not finite.
float largest_size(const float* block) {
  const Floats d;
  auto largest = hn::Zero(d);
  auto zeros = hn::Zero(d);
  for (std::size_t i = 0; i < kPackedBlock; i += hn::Lanes(d)) {
    const auto values = hn::LoadU(d, block + i);
    largest = hn::Max(largest, hn::Abs(values));
    zeros = hn::MulAdd(values, hn::Zero(d), zeros);
  }
  return hn::GetLane(hn::MaxOfLanes(d, largest)) + hn::GetLane(hn::SumOfLanes(d, zeros));
}

void pack_int4(float* words, const float* block) {
  const Floats d;
  const Integers di;
  const float scale = *words = exact_scale(largest_size(block), 7);
  const auto inverse = hn::Set(d, scale > 0 ? 1 / scale : 0);
  for (std::size_t word = 0; word < kInt4Words; word += hn::Lanes(d)) {
    auto codes = hn::Zero(di);
    for (std::size_t place = 8; place-- > 0;) {
      const auto steps =
          hn::NearestInt(hn::Mul(hn::LoadU(d, block + place * kInt4Words + word), inverse));
      codes = hn::Or(hn::ShiftLeft<4>(codes), hn::And(steps, hn::Set(di, 15)));
    }
    hn::StoreU(hn::BitCast(d, codes), d, words + 1 + word);
  }
}

/// Two sizes that follow the block serve a few large values among zeros as well as a bell curve.
void pack_int2(float* words, const float* block, std::size_t count) {
  const Floats d;
  const Integers di;
  const float largest = largest_size(block);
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

/// `value_of` turns the highest `Bits` of each word into floats.
template <int Bits, class ValueOf>
HWY_INLINE void unpack_codes(float* block, const float* words, float factor, ValueOf value_of) {
  constexpr std::size_t kWords = kPackedBlock * Bits / 32;
  const Floats d;
  for (std::size_t word = 0; word < kWords; word += hn::Lanes(d)) {
    auto codes = hn::BitCast(Integers(), hn::LoadU(d, words + word));
    for (std::size_t place = 32 / Bits; place-- > 0; codes = hn::ShiftLeft<Bits>(codes)) {
      float* at = block + place * kWords + word;
      const auto values = value_of(codes);
      hn::StoreU(factor == 0 ? values : hn::MulAdd(hn::Set(d, factor), values, hn::LoadU(d, at)), d,
                 at);
    }
  }
}

void unpack_block(Packing packing, float* block, const float* words, float factor) {
  const Floats d;
  const Integers di;
  if (packing == Packing::kInt4) {
    return unpack_codes<4>(block, words + 1, factor, [&, scale = *words](auto codes) HWY_ATTR {
      return hn::Mul(hn::ConvertTo(d, hn::ShiftRight<28>(codes)), hn::Set(d, scale));
    });
  }
  const auto sizes = hn::Set(di, std::bit_cast<std::int32_t>(*words));
  const auto small = hn::BitCast(d, hn::ShiftLeft<16>(sizes));
  const auto large = hn::BitCast(d, hn::ShiftLeft<16>(hn::ShiftRight<16>(sizes)));
  unpack_codes<2>(block, words + 1, factor, [&](auto codes) HWY_ATTR {
    const auto is_large = hn::RebindMask(d, hn::TestBit(codes, hn::Set(di, 1 << 30)));
    return hn::CopySign(hn::IfThenElse(is_large, large, small), hn::BitCast(d, codes));
  });
}

}  // namespace

void pack_few_bits_lanes(Packing packing, float* words, const float* values, std::size_t count) {
  std::array<float, kPackedBlock> padded{};
  for (std::size_t first = 0; first < count; first += kPackedBlock) {
    const std::size_t length = std::min(kPackedBlock, count - first);
    if (length < kPackedBlock) std::copy_n(values + first, length, padded.data());
    const float* block = length < kPackedBlock ? padded.data() : values + first;
    float* own = words + packed_words(packing, first);
    packing == Packing::kInt4 ? pack_int4(own, block) : pack_int2(own, block, length);
  }
}

void unpack_few_bits_lanes(Packing packing, float* to, const float* words, float factor,
                           std::size_t count) {
  const std::size_t whole = count / kPackedBlock * kPackedBlock;
  for (std::size_t first = 0; first < whole; first += kPackedBlock)
    unpack_block(packing, to + first, words + packed_words(packing, first), factor);
  if (whole == count) return;
  std::array<float, kPackedBlock> padded{};
  std::copy(to + whole, to + count, padded.data());
  unpack_block(packing, padded.data(), words + packed_words(packing, whole), factor);
  std::copy_n(padded.data(), count - whole, to + whole);
}

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace easgd::kernels::cpu {

HWY_EXPORT(pack_few_bits_lanes);
HWY_EXPORT(unpack_few_bits_lanes);

void pack_few_bits(Packing packing, float* words, const float* values, std::size_t count) {
  HWY_DYNAMIC_DISPATCH(pack_few_bits_lanes)(packing, words, values, count);
}

void unpack_few_bits(Packing packing, float* to, const float* words, float factor,
                     std::size_t count) {
  HWY_DYNAMIC_DISPATCH(unpack_few_bits_lanes)(packing, to, words, factor, count);
}

void pack_change(const PackChange& job) {
  std::array<float, 8 * kPackedBlock> changes{};
  for (std::size_t first = 0; first < job.count; first += changes.size()) {
    const std::size_t count = std::min(changes.size(), job.count - first);
    float* words = job.words + packed_words(job.packing, first);
    std::transform(job.values + first, job.values + first + count, job.base + first,
                   changes.begin(), std::minus());
    pack_few_bits(job.packing, words, changes.data(), count);
    unpack_few_bits(job.packing, job.base + first, words, 1, count);
  }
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
