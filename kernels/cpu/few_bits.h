#pragma once

// The kernels of narrow.h for `kInt4` and `kInt2`.

#include "kernels/packing.h"

namespace easgd::kernels::cpu {

void pack_few_bits(Packing packing, float* words, const float* values, std::size_t count);
void unpack_few_bits(Packing packing, float* to, const float* words, float factor,
                     std::size_t count);
bool few_bits_within(Packing packing, const float* words, std::size_t count, float limit);
void pack_change(const PackChange& job);

}  // namespace easgd::kernels::cpu
