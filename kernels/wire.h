#pragma once

#include <cstddef>
#include <cstdint>

namespace easgd::kernels {

/// How floats are packed into words of four bytes. The last word is padded with zeros.
enum class Wire : std::uint8_t {
  kFp32,
  kBf16,  ///< The upper halves, rounded to the nearest.
  kInt8,  ///< For each `kInt8Block` values, a float32 scale and then its signed multiples.
};

inline constexpr std::size_t kInt8Block = 256;

constexpr std::size_t packed_words(Wire wire, std::size_t count) {
  return wire == Wire::kFp32   ? count
         : wire == Wire::kBf16 ? (count + 1) / 2
                               : (count + 3) / 4 + (count + kInt8Block - 1) / kInt8Block;
}

/// Of an exchange's request, whose reply is built in its place. On either narrow wire it holds
/// bf16, since whole weights in int8 would be coarser than a period's changes to them.
constexpr std::size_t request_words(Wire wire, std::size_t count) {
  if (wire == Wire::kFp32) return count;
  const std::size_t reply = packed_words(wire, count);
  return reply > (count + 1) / 2 ? reply : (count + 1) / 2;
}

}  // namespace easgd::kernels
