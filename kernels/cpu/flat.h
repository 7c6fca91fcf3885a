#pragma once

// Kernels on flat host vectors of any length and alignment. Each runs on the calling thread with
// the widest instructions that the processor has.

#include <cstddef>
#include <cstdint>

#include "kernels/update.h"

namespace easgd::kernels::cpu {

/// The part [begin, end) of an update.
void update(const Update& update, std::size_t begin, std::size_t end);

/// A shard's half of an exchange: d = moving_rate * (local - center); center += d; local = d.
void trade(float* center, float* local, float moving_rate, std::size_t count);

double sum_of_squares(const float* values, std::size_t count);

/// from -= amount
void subtract(float* from, const float* amount, std::size_t count);

/// out = in * scale
void scale_bytes(float* out, const std::uint8_t* in, float scale, std::size_t count);

/// Highway's name for the instructions in use, such as "AVX2".
const char* instruction_set();

}  // namespace easgd::kernels::cpu
