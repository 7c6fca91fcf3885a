#pragma once

#include <bit>
#include <cstddef>
#include <cstdint>
#include <limits>

namespace easgd::kernels {

/// How floats are packed into words of four bytes. What is left over is padded with zeros.
enum class Packing {
  kBf16,  ///< The upper halves, rounded to the nearest.
  kInt8,  ///< For each block, a float32 scale and then its signed multiples.
  /// For each block, a float32 scale and 32 words of multiples from -7 to 7, in two's complement.
  /// Word j holds values j, j + 32 and so on, from its lowest bits.
  kInt4,
  /// For each block, a word with two sizes in bf16, the smaller in its lower half, and 16 words
  /// of codes. Word j holds values j, j + 16 and so on. A code's upper bit is the sign, and its
  /// lower bit picks the larger size.
  kInt2,
};

/// Values that share a scale.
inline constexpr std::size_t kPackedBlock = 256;

/// The two sizes of `kInt2` are the means of the values below and above a threshold. That starts at
/// this share of the largest size, and moves halfway between them after each of some passes. From
/// the mean size it would leave large values behind, whose residuals then grow round by round.
inline constexpr float kFirstInt2Threshold = 0.375F;
inline constexpr int kInt2Passes = 2;

constexpr bool has_few_bits(Packing packing) {
  return packing == Packing::kInt4 || packing == Packing::kInt2;
}

/// A smaller scale or size counts as 0, so that none is denormal.
inline constexpr float kLeastScale = 1e-30F;

/// At least `largest` / `steps`, and of so few bits that its multiples are exact.
constexpr float exact_scale(float largest, float steps) {
  if (largest < kLeastScale) return 0;
  if (!(largest <= std::numeric_limits<float>::max())) return largest;
  return std::bit_cast<float>((std::bit_cast<std::uint32_t>(largest / steps) + 0x100U) & ~0xffU);
}

/// The first word of a block in `kInt2`. Both sizes are NaN if the `largest` is.
constexpr std::uint32_t int2_sizes(float small, float large, float largest) {
  if (!(largest <= std::numeric_limits<float>::max())) return 0x7fc07fc0U;
  const auto bf16 = [](float size) {
    return size < kLeastScale ? 0 : (std::bit_cast<std::uint32_t>(size) + 0x8000U) >> 16U;
  };
  return bf16(large) << 16U | bf16(small);
}

constexpr std::size_t packed_words(Packing packing, std::size_t count) {
  const std::size_t blocks = (count + kPackedBlock - 1) / kPackedBlock;
  switch (packing) {
    case Packing::kBf16:
      return (count + 1) / 2;
    case Packing::kInt8:
      return (count + 3) / 4 + blocks;
    case Packing::kInt4:
      return blocks * (1 + kPackedBlock / 8);
    case Packing::kInt2:
      break;
  }
  return blocks * (1 + kPackedBlock / 16);
}

/// words = values - base, in few bits; then base gains that, as it was rounded. Every pointer is to
/// device memory.
struct PackChange {
  Packing packing = Packing::kInt2;
  std::size_t count = 0;
  const float* values = nullptr;
  float* base = nullptr;
  float* words = nullptr;
};

}  // namespace easgd::kernels
