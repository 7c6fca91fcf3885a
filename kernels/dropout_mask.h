#pragma once

#include <cstdint>

namespace easgd::kernels {

// A mask is a hash of the step's key and the cell's index, so every device draws the same one and
// the backward pass needs no stored copy.

inline constexpr std::uint32_t kMixFirst = 0x85ebca6bU;
inline constexpr std::uint32_t kMixSecond = 0xc2b2ae35U;

constexpr std::uint32_t mix_bits(std::uint32_t bits) {
  bits = (bits ^ (bits >> 16U)) * kMixFirst;
  bits = (bits ^ (bits >> 13U)) * kMixSecond;
  return bits ^ (bits >> 16U);
}

/// The least 24-bit draw that keeps a cell.
constexpr std::uint32_t dropout_threshold(float rate) {
  return static_cast<std::uint32_t>(rate * 16777216.0F);
}

constexpr bool dropout_keeps(std::uint64_t key, std::uint32_t index, std::uint32_t threshold) {
  const auto low = static_cast<std::uint32_t>(key);
  const auto high = static_cast<std::uint32_t>(key >> 32U);
  return (mix_bits(mix_bits(index ^ low) + high) >> 8U) >= threshold;
}

}  // namespace easgd::kernels
