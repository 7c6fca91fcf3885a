#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "easgd/base/file.h"
#include "easgd/variables.h"

namespace easgd {

struct NumberType {
  enum class Kind { kFloat, kBrainFloat, kSigned, kUnsigned };

  Kind kind = Kind::kFloat;
  std::size_t width = 0;  ///< In bytes.
  bool big_endian = false;

  bool operator==(const NumberType&) const = default;
};

inline constexpr NumberType kFloat32{NumberType::Kind::kFloat, 4};

/// Numbers as a file holds them. The bytes belong to `owner`, or else to the file.
struct Array {
  Shape shape;
  NumberType type;
  bool fortran_order = false;
  std::string_view bytes;
  std::shared_ptr<const std::string> owner;
  const MappedFile* file = nullptr;  ///< If they are part of one.

  /// Visits its bytes in order, and leaves none of a file's resident.
  void each_block(const std::function<void(std::string_view)>& visit) const {
    file != nullptr ? file->each_block(bytes, visit) : visit(bytes);
  }

  /// What its shape and type call for; nothing if a side is negative or that is beyond all reason.
  std::optional<std::size_t> byte_count() const;
  /// With the last axis running fastest.
  std::vector<float> floats() const;
};

/// Axis i of the result is axis `axes[i]` of the values, which have `shape`.
std::vector<float> transposed(const std::vector<float>& values, const Shape& shape,
                              const std::vector<std::int64_t>& axes);

/// Arrays by name. Every failure is an InputError that names the file.
class ArrayFile {
 public:
  /// A safetensors or `.npz` file, whatever its name.
  static std::unique_ptr<ArrayFile> open(const std::string& path);

  virtual ~ArrayFile() = default;
  virtual std::vector<std::string> names() const = 0;
  /// At least its shape and type.
  virtual Array describe(const std::string& name) { return read(name); }
  /// Its bytes are as many as its shape calls for.
  virtual Array read(const std::string& name) = 0;
};

}  // namespace easgd
