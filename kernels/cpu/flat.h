#pragma once

// Kernels on flat host vectors of any length and alignment. Each runs on the calling thread with
// the widest instructions that the processor has.

#include <cstddef>
#include <cstdint>

#include "kernels/update.h"

namespace easgd::kernels::cpu {

/// The part [begin, end) of an update that is not by rows.
void update(const Update& update, std::size_t begin, std::size_t end);
void update_rows(const Update& whole);
void condition(const GradientPass& pass, std::size_t begin, std::size_t end);

/// A shard's half of an exchange: d = moving_rate * (local - center); center += d; local = d.
void elastic_pull(float* center, float* local, float moving_rate, std::size_t count);

/// momentum = keep * momentum - change; then center += of_change * change + of_momentum * momentum
struct NesterovMove {
  float keep;
  float of_change;
  float of_momentum;
};
void move_center(NesterovMove move, float* center, float* momentum, const float* change,
                 std::size_t count);

double sum_of_squares(const float* values, std::size_t count);
/// The sum of (a - b)^2.
double squared_distance(const float* a, const float* b, std::size_t count);

/// False if any is larger in size than `limit`, or is NaN.
bool all_within(const float* values, std::size_t count, float limit);

/// to = keep * to + take * from
void mix(float* to, float keep, const float* from, float take, std::size_t count);

/// out = in * scale
void scale_bytes(float* out, const std::uint8_t* in, float scale, std::size_t count);
void scale_floats(float* out, const float* in, float scale, std::size_t count);

/// value = (value - offset) * factor, or 0 where it is NaN
void standardize(float* values, const float* offsets, const float* factors, std::size_t count);

/// Highway's name for the instructions in use, such as "AVX2".
const char* instruction_set();

}  // namespace easgd::kernels::cpu
