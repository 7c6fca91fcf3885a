#pragma once

#include <omp.h>

#include <algorithm>
#include <cstddef>

namespace easgd::kernels::cpu {

/// Calls body(begin, end) on parts of [0, count), on several threads when that pays.
template <class Body>
void in_parallel(std::size_t count, const Body& body) {
  constexpr std::size_t kBlock = 16384;
  if (count < 4 * kBlock || omp_get_max_threads() == 1) {
    body(std::size_t{0}, count);
    return;
  }
#pragma omp parallel for schedule(static)
  for (std::size_t begin = 0; begin < count; begin += kBlock) {
    body(begin, std::min(begin + kBlock, count));
  }
}

/// Calls body(index) for each of [0, count), which are large pieces of work.
template <class Body>
void each_in_parallel(std::size_t count, const Body& body) {
  if (omp_get_max_threads() == 1) {
    for (std::size_t index = 0; index < count; ++index) body(index);
    return;
  }
#pragma omp parallel for schedule(static)
  for (std::size_t index = 0; index < count; ++index) body(index);
}

}  // namespace easgd::kernels::cpu
