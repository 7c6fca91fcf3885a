#pragma once

#include <cstddef>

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
/// this many times the mean size, and moves halfway between them after each of some passes.
inline constexpr float kFirstInt2Threshold = 1.25F;
inline constexpr int kInt2Passes = 2;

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

}  // namespace easgd::kernels
