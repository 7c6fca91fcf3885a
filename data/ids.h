#pragma once
// How a categorical value reaches a table's row. Model files depend on all of it, so it is fixed.

#include <cstdint>
#include <optional>

#include "easgd/base/random.h"

namespace easgd {

/// A sample holds an id of 48 bits in two floats, or with `data.id_bits: 64` one of 64 bits in
/// three. The highest part comes first, and is -1 if the id is missing.
inline constexpr std::size_t kFloatsAnId = 2;
inline constexpr std::size_t kFloatsAWideId = 3;
inline constexpr std::uint64_t kIdLimit = std::uint64_t{1} << 48U;

/// Added to the highest of three floats if the id is a number that 48 bits would have hashed.
inline constexpr float kMarkOfLarge = 1 << 16;
inline constexpr float kMarkOfNegative = 1 << 17;

inline void store_id(std::optional<std::uint64_t> id, float* at, std::size_t floats) {
  std::uint64_t rest = id.value_or(0);
  for (std::size_t part = floats; part-- > 0; rest >>= 24U)
    at[part] = static_cast<float>(static_cast<std::int32_t>(rest & 0xffffffU));
  if (!id) at[0] = -1;
}

/// A plain number as an id. One below zero is missing.
inline std::optional<std::uint64_t> id_of_number(float value) {
  if (!(value >= 0 && value < static_cast<float>(kIdLimit))) return std::nullopt;
  return static_cast<std::uint64_t>(value);
}

inline std::optional<std::uint64_t> load_id(const float* at, std::size_t floats = kFloatsAnId) {
  if (!(at[0] >= 0)) return std::nullopt;
  const auto part = [&](std::size_t index) {
    return static_cast<std::uint64_t>(static_cast<std::int64_t>(at[index]));
  };
  const std::uint64_t high = part(0) << 24U | part(1);
  return floats == kFloatsAnId ? high : high << 24U | part(2);
}

/// For columns that share a table, and for their crosses.
inline std::uint64_t mix_ids(std::uint64_t first, std::uint64_t second) {
  return Random(first, second).next();
}

}  // namespace easgd
