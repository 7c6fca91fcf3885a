#pragma once

#include <cstddef>
#include <cstring>
#include <type_traits>

namespace easgd::kernels {

/// Calls body(width). The usual widths of a table's rows come as constants, so that a loop over
/// one short row is unrolled and calls nothing.
template <class Body>
void with_width(std::size_t width, const Body& body) {
  if (width == 1) return body(std::integral_constant<std::size_t, 1>());
  if (width == 8) return body(std::integral_constant<std::size_t, 8>());
  if (width == 16) return body(std::integral_constant<std::size_t, 16>());
  body(width);
}

inline void copy_row(float* to, const float* from, std::size_t width) {
  std::memcpy(to, from, width * sizeof(float));
}

}  // namespace easgd::kernels
