#include "kernels/cpu/sparse_product.h"

#include <algorithm>
#include <array>
#include <cstring>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "kernels/cpu/sparse_product.cpp"
#include <hwy/foreach_target.h>  // Before any other Highway header.

#include "kernels/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace easgd::kernels::cpu::HWY_NAMESPACE {
namespace {

using Shape = SparseProduct::Shape;
using Terms = SparseProduct::Terms;
using Floats = hn::CappedTag<float, 16>;

constexpr bool kIsWide = hn::MaxLanes(Floats()) > 8;
/// The share of values that are not zero at which a full product is about as fast.
constexpr double kMostDensity = kIsWide ? 0.5 : 0.55;
/// A tile is a copy of a slice of b's rows, so many vectors wide, which stays in the first cache.
constexpr std::size_t kTileVectors = kIsWide ? 4 : 8;
constexpr std::size_t kTileStride = SparseProduct::kFewestColumns;
constexpr std::size_t kTileRows = kIsWide ? 160 : 128;
constexpr std::size_t kLineFloats = 16;

/// Slices are about equally deep.
std::size_t slice_depth(const Shape& s) {
  const std::size_t slices = (s.depth + kTileRows - 1) / kTileRows;
  return ((s.depth + slices - 1) / slices + kLineFloats - 1) / kLineFloats * kLineFloats;
}

/// to[column, row] = from[row, column]
void transpose(float* to, std::size_t to_stride, const float* from, std::size_t from_stride,
               std::size_t rows, std::size_t columns) {
  std::size_t row = 0;
#if HWY_TARGET != HWY_SCALAR
  // Each 128 bits of a vector turn a square of their own.
  const hn::Full128<float> quad;
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2
  const hn::FixedTag<float, 8> d;
  const auto load = [&](const float* at) HWY_ATTR {
    return hn::Combine(d, hn::LoadU(quad, at + 4 * from_stride), hn::LoadU(quad, at));
  };
#else
  const auto d = quad;
  const auto load = [&](const float* at) HWY_ATTR { return hn::LoadU(quad, at); };
#endif
  for (; row + kLineFloats <= rows && columns >= 4; row += kLineFloats) {
    for (std::size_t next = 0; next < columns; next += 4) {
      const std::size_t column = std::min(next, columns - 4);
      for (std::size_t i = row; i < row + kLineFloats; i += hn::Lanes(d)) {
        const float* in = from + i * from_stride + column;
        const auto r0 = load(in), r1 = load(in + from_stride), r2 = load(in + 2 * from_stride),
                   r3 = load(in + 3 * from_stride);
        const auto low_02 = hn::InterleaveLower(d, r0, r2);
        const auto low_13 = hn::InterleaveLower(d, r1, r3);
        const auto high_02 = hn::InterleaveUpper(d, r0, r2);
        const auto high_13 = hn::InterleaveUpper(d, r1, r3);
        float* out = to + column * to_stride + i;
        hn::StoreU(hn::InterleaveLower(d, low_02, low_13), d, out);
        hn::StoreU(hn::InterleaveUpper(d, low_02, low_13), d, out + to_stride);
        hn::StoreU(hn::InterleaveLower(d, high_02, high_13), d, out + 2 * to_stride);
        hn::StoreU(hn::InterleaveUpper(d, high_02, high_13), d, out + 3 * to_stride);
      }
    }
  }
#endif
  for (; row < rows; ++row) {
    for (std::size_t column = 0; column < columns; ++column)
      to[column * to_stride + row] = from[row * from_stride + column];
  }
}

/// For each byte, the places of its bits that are set, as the bytes of a little-endian word.
constexpr auto kPlacesOfBits = [] {
  std::array<std::uint64_t, 256> all{};
  for (unsigned bits = 0; bits < all.size(); ++bits) {
    for (unsigned place = 8; place-- > 0;)
      if ((bits >> place & 1U) != 0) all[bits] = all[bits] << 8U | place;
  }
  return all;
}();

/// It gives up as soon as the slices so far are too dense.
bool list_terms(const Shape& s, const float* a, Terms& terms) {
  constexpr std::uint64_t kEachByte = 0x0101010101010101;
  const std::size_t slice = slice_depth(s);
  std::uint8_t* const places = terms.places.data();
  std::size_t count = 0;
  terms.ends.clear();
  for (std::size_t first = 0; first < s.depth; first += slice) {
    const std::size_t depth = std::min(slice, s.depth - first);
    for (std::size_t row = 0; row < s.rows; ++row) {
      const float* line = a + row * s.depth + first;
      const auto list = [&](std::size_t i, std::size_t length) HWY_ATTR {
        const std::uint64_t live = nonzero_bits(line + i, length);
        for (std::size_t bit = 0; bit < length; bit += 8) {
          const std::uint64_t byte = live >> bit & 0xffU;
          const std::uint64_t own = kPlacesOfBits[byte] + (i + bit) * kEachByte;
          std::memcpy(places + count, &own, sizeof own);
          count += hwy::PopCount(byte);
        }
      };
      constexpr std::size_t kAtOnce = kIsWide ? 16 : 8;
      std::size_t i = 0;
      for (; i + kAtOnce <= depth; i += kAtOnce) list(i, kAtOnce);
      if (i < depth) list(i, depth - i);
      terms.ends.push_back(count);
    }
    if (static_cast<double>(count) > kMostDensity * static_cast<double>(s.rows * (first + depth)))
      return false;
  }
  return true;
}

using Tile = std::array<float, kTileRows * kTileStride>;

/// A part of b.
struct Window {
  std::size_t first;
  std::size_t depth;
  std::size_t column;
  std::size_t width;
};

void fill_tile(Tile& tile, const Shape& s, const float* b, const Window& w) {
  if (s.b_is_transposed)
    return transpose(tile.data(), kTileStride, b + w.column * s.depth + w.first, s.depth, w.width,
                     w.depth);
  const Floats d;
  for (std::size_t row = 0; row < w.depth; ++row) {
    for (std::size_t i = 0; i < w.width; i += hn::Lanes(d)) {
      hn::Store(hn::LoadU(d, b + (w.first + row) * s.columns + w.column + i), d,
                tile.data() + row * kTileStride + i);
    }
  }
}

/// Adds up the tile's lines at `places`, each times its value, and gives each vector of the result
/// to put(sum, index). There are always eight sums, to hide the latency of the additions.
template <std::size_t Vectors, class Put>
HWY_INLINE void sum_lines(const Tile& tile, const float* values, const std::uint8_t* place,
                          const std::uint8_t* end, Put put) {
  static_assert(Vectors == 4 || Vectors == 8);
  const Floats d;
  const std::size_t n = hn::Lanes(d);
  auto s0 = hn::Zero(d), s1 = s0, s2 = s0, s3 = s0, s4 = s0, s5 = s0, s6 = s0, s7 = s0;
  const auto add_half = [&](auto& a, auto& b, auto& c, auto& e, auto value, const float* line)
                            HWY_ATTR {
                              a = hn::MulAdd(value, hn::Load(d, line), a);
                              b = hn::MulAdd(value, hn::Load(d, line + n), b);
                              c = hn::MulAdd(value, hn::Load(d, line + 2 * n), c);
                              e = hn::MulAdd(value, hn::Load(d, line + 3 * n), e);
                            };
  const auto add = [&](std::size_t at, float factor, bool is_second) HWY_ATTR {
    const float* line = tile.data() + at * kTileStride;
    if (Vectors == 8 || !is_second) add_half(s0, s1, s2, s3, hn::Set(d, factor), line);
    if (Vectors == 8 || is_second)
      add_half(s4, s5, s6, s7, hn::Set(d, factor), line + (Vectors - 4) * n);
  };
  // An odd term goes first, and without a branch, which would be mispredicted for every other row.
  const auto odd = static_cast<int>(end - place) % 2;
  const std::size_t first = std::size_t{*place} * odd;
  add(first, values[first] * static_cast<float>(odd), true);
  for (place += odd; place != end; place += 2) {
    add(place[0], values[place[0]], false);
    add(place[1], values[place[1]], true);
  }
  if constexpr (Vectors == 8) {
    put(s0, 0), put(s1, n), put(s2, 2 * n), put(s3, 3 * n);
    put(s4, 4 * n), put(s5, 5 * n), put(s6, 6 * n), put(s7, 7 * n);
  } else {
    put(hn::Add(s0, s4), 0), put(hn::Add(s1, s5), n);
    put(hn::Add(s2, s6), 2 * n), put(hn::Add(s3, s7), 3 * n);
  }
}

/// Writes so many vectors of c's columns.
template <std::size_t Vectors>
void write_columns(const Shape& s, const SparseProduct::Operands& in, const Terms& terms,
                   std::size_t column) {
  const Floats d;
  const std::size_t slice = slice_depth(s);
  const std::size_t width = Vectors * hn::Lanes(d);
  const std::uint8_t* place = terms.places.data();
  const std::size_t* next_end = terms.ends.data();
  alignas(kLineFloats * sizeof(float)) Tile tile;
  for (std::size_t first = 0; first < s.depth; first += slice) {
    const std::size_t depth = std::min(slice, s.depth - first);
    fill_tile(tile, s, in.b, {first, depth, column, width});
    const bool closes = s.relu && first + depth == s.depth;
    for (std::size_t row = 0; row < s.rows; ++row) {
      float* out = in.c + row * s.columns + column;
      const float* start = first > 0 ? out : in.bias != nullptr ? in.bias + column : nullptr;
      const std::uint8_t* end = terms.places.data() + *next_end++;
      sum_lines<Vectors>(tile, in.a + row * s.depth + first, place, end,
                         [&](auto sum, std::size_t i) HWY_ATTR {
                           if (start != nullptr) sum = hn::Add(sum, hn::LoadU(d, start + i));
                           // Closing on "<= 0" lets a NaN through to the loss, where it is noticed.
                           if (closes) sum = hn::IfThenZeroElse(hn::Le(sum, hn::Zero(d)), sum);
                           hn::StoreU(sum, d, out + i);
                         });
      place = end;
    }
  }
}

}  // namespace

bool multiply_sparse(const Shape& s, SparseProduct::Operands in, float* turned, Terms& terms) {
  if (s.a_is_transposed) {
    transpose(turned, s.depth, in.a, s.rows, s.depth, s.rows);
    in.a = turned;
  }
  if (!list_terms(s, in.a, terms)) return false;
  const std::size_t n = hn::Lanes(Floats());
  // The last tile may overlap the one before it.
  for (std::size_t next = 0; next < s.columns; next += kTileVectors * n) {
    if (s.columns - next <= 4 * n) {
      write_columns<4>(s, in, terms, s.columns - 4 * n);
    } else {
      write_columns<kTileVectors>(s, in, terms, std::min(next, s.columns - kTileVectors * n));
    }
  }
  return true;
}

bool is_wide() { return kIsWide; }

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace easgd::kernels::cpu {

HWY_EXPORT(multiply_sparse);
HWY_EXPORT(is_wide);

bool SparseProduct::has_wide_vectors() { return HWY_DYNAMIC_DISPATCH(is_wide)(); }

SparseProduct::SparseProduct(const Shape& shape)
    : shape_(shape), turned_(shape.a_is_transposed ? shape.rows * shape.depth : 0) {
  terms_.places.resize(shape.rows * shape.depth + sizeof(std::uint64_t));
}

bool SparseProduct::run(const Operands& operands) {
  return HWY_DYNAMIC_DISPATCH(multiply_sparse)(shape_, operands, turned_.data(), terms_);
}

}  // namespace easgd::kernels::cpu
#endif
