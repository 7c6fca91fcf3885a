#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace easgd::kernels::cpu {

/// c[rows, columns] = a[rows, depth] · b[depth, columns] on one thread, from only those values of
/// `a` that are not zero. After a ReLU most are, and skipping them beats a full product even at the
/// processor's peak rate.
class SparseProduct {
 public:
  static constexpr std::size_t kFewestColumns = 64;

  struct Shape {
    std::size_t rows;
    std::size_t depth;
    std::size_t columns;
    bool a_is_transposed = false;
    bool b_is_transposed = false;
    bool relu = false;
  };

  struct Operands {
    const float* a;
    const float* b;
    float* c;
    const float* bias = nullptr;  ///< Added to each row, before the ReLU.
  };

  /// Where the values of `a` are not zero, by slices of its depth and then by rows.
  struct Terms {
    std::vector<std::uint8_t> places;  ///< Within the slice.
    std::vector<std::size_t> ends;     ///< Of each slice and row's places.
  };

  /// Whether a vector holds over 8 floats. Full products are then harder to beat.
  static bool has_wide_vectors();

  explicit SparseProduct(const Shape& shape);

  /// Writes `c`, unless `a` is too dense; says which.
  bool run(const Operands& operands);

 private:
  Shape shape_;
  std::vector<float> turned_;  ///< `a` by rows, if it comes transposed.
  Terms terms_;
};

}  // namespace easgd::kernels::cpu
