#pragma once

// The layers' arithmetic that oneDNN does not do. Each runs on the calling thread.

#include <cstddef>
#include <cstdint>

#include "kernels/layer.h"

namespace easgd::kernels::cpu {

/// out = gate > 0 ? in : 0. Any of the three may be the same array.
void pass_where_positive(float* out, const float* in, const float* gate, std::size_t count);

/// sums[c] = Σ matrix[r, c]
void sum_rows(float* sums, const float* matrix, std::size_t rows, std::size_t columns);

/// Cells [begin, end) of a dropout layer, in either direction.
void drop(const Dropout& shape, std::uint64_t key, const float* in, float* out, std::size_t begin,
          std::size_t end);

void exponentiate(float* values, std::size_t count);

}  // namespace easgd::kernels::cpu
