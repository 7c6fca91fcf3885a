#pragma once

#include <cstdint>
#include <string>

namespace easgd {

/// A file or an object whose bytes can be read in any order, from any thread.
class RandomFile {
 public:
  virtual ~RandomFile() = default;
  virtual std::uint64_t size() const = 0;
  /// Fewer than `count` only at the end.
  virtual std::size_t read(std::uint64_t offset, void* out, std::size_t count) = 0;
};

struct FileEntry {
  std::string path;
  bool is_folder = false;
  std::uint64_t size = 0;
  std::int64_t modified_ns = 0;

  bool operator==(const FileEntry&) const = default;
};

}  // namespace easgd
