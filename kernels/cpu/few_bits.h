#pragma once

// The kernels of narrow.h for `kInt4` and `kInt2`.

#include "kernels/packing.h"

namespace easgd::kernels::cpu {

void pack_few_bits(Packing packing, float* words, const float* values, std::size_t count);
void unpack_few_bits(Packing packing, float* to, const float* words, float factor,
                     std::size_t count);
bool few_bits_within(Packing packing, const float* words, std::size_t count, float limit);
void elastic_pull_few_bits(Packing packing, float* center, float* words, float moving_rate,
                           std::size_t count, bool moves_center);

/// words = values - base; then sum = base + that, as it was rounded. `sum` may be either of them.
void pack_change(Packing packing, float* words, const float* values, const float* base, float* sum,
                 std::size_t count);

}  // namespace easgd::kernels::cpu
