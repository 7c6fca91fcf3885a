#pragma once

// Floats packed into fewer bits. Each kernel runs on the calling thread.

#include "kernels/packing.h"

namespace easgd::kernels::cpu {

/// What is not finite stays so.
void pack(Packing packing, float* words, const float* values, std::size_t count);
/// to = the values; or, unless `factor` is 0, to += factor * the values.
void unpack(Packing packing, float* to, const float* words, float factor, std::size_t count);
/// Like `all_within`, to the packing's precision.
bool packed_within(Packing packing, const float* words, std::size_t count, float limit);

/// In one pass, turns x in bf16 into d = moving_rate * (x - center) in `packing`. With
/// `moves_center` the center gains that rounded d, which is just what the worker will lose.
/// `words` must have room for both.
void elastic_pull_packed(Packing packing, float* center, float* words, float moving_rate,
                         std::size_t count, bool moves_center);

}  // namespace easgd::kernels::cpu
