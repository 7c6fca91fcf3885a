#include "easgd/storage/array_file.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <numeric>

#include "easgd/base/file.h"
#include "easgd/storage/numpy_file.h"
#include "easgd/storage/safetensors.h"

namespace easgd {
namespace {

float from_half(std::uint64_t bits) {
  const auto exponent = static_cast<int>(bits >> 10U & 0x1fU);
  const auto fraction = static_cast<float>(bits & 0x3ffU);
  const float size = exponent == 0   ? std::ldexp(fraction, -24)
                     : exponent < 31 ? std::ldexp(fraction + 1024, exponent - 25)
                     : fraction == 0 ? INFINITY
                                     : NAN;
  return (bits & 0x8000U) != 0 ? -size : size;
}

float number_at(const char* bytes, NumberType type) {
  const std::size_t unused = 64 - 8 * type.width;
  std::uint64_t bits = 0;
  std::memcpy(&bits, bytes, type.width);
  if (type.big_endian) bits = __builtin_bswap64(bits) >> unused;
  switch (type.kind) {
    case NumberType::Kind::kUnsigned:
      return static_cast<float>(bits);
    case NumberType::Kind::kSigned:
      return static_cast<float>(static_cast<std::int64_t>(bits << unused) >> unused);
    case NumberType::Kind::kBrainFloat:
      return std::bit_cast<float>(static_cast<std::uint32_t>(bits << 16U));
    case NumberType::Kind::kFloat:
      break;
  }
  return type.width == 2   ? from_half(bits)
         : type.width == 4 ? std::bit_cast<float>(static_cast<std::uint32_t>(bits))
                           : static_cast<float>(std::bit_cast<double>(bits));
}

}  // namespace

std::optional<std::size_t> Array::byte_count() const {
  std::size_t count = type.width;
  for (const std::int64_t side : shape) {
    if (side < 0 || __builtin_mul_overflow(count, side, &count) || count >> 48U != 0)
      return std::nullopt;
  }
  return count;
}

std::vector<float> Array::floats() const {
  std::vector<float> values(bytes.size() / type.width);
  for (std::size_t i = 0; i < values.size(); ++i)
    values[i] = number_at(&bytes[i * type.width], type);
  if (!fortran_order) return values;
  std::vector<std::int64_t> backwards(shape.size());
  std::iota(backwards.rbegin(), backwards.rend(), 0);
  return transposed(values, {shape.rbegin(), shape.rend()}, backwards);
}

std::vector<float> transposed(const std::vector<float>& values, const Shape& shape,
                              const std::vector<std::int64_t>& axes) {
  std::vector<float> result(values.size());
  if (values.empty()) return result;
  std::vector<std::size_t> strides(shape.size(), 1);
  for (std::size_t axis = shape.size(); axis-- > 1;)
    strides[axis - 1] = strides[axis] * shape[axis];
  Shape index(shape.size());
  std::size_t from = 0;
  for (float& value : result) {
    value = values[from];
    for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis) {
      from += strides[*axis];
      if (++index[*axis] < shape[*axis]) break;
      from -= strides[*axis] * shape[*axis];
      index[*axis] = 0;
    }
  }
  return result;
}

std::unique_ptr<ArrayFile> ArrayFile::open(const std::string& path) {
  const MappedFile file(path);
  const std::string_view start = file.bytes().substr(0, 9);
  if (start.size() == 9 && start.back() == '{' && start[7] == 0) return open_safetensors(path);
  if (start.starts_with("PK")) return open_npz(path);
  throw InputError(path + " is neither a safetensors nor an .npz file");
}

}  // namespace easgd
