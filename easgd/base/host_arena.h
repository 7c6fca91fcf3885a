#pragma once

#include <span>
#include <string>
#include <thread>

namespace easgd {

/// Zeros, which take no memory until they are written.
class HostArena {
 public:
  /// A large one lies in a nameless file in `spill_folder`, if that is given and allows it. It then
  /// keeps next to nothing resident, and the system may page it out. Throws std::bad_alloc.
  explicit HostArena(std::size_t size, const std::string& spill_folder = {});
  HostArena(const HostArena&) = delete;
  HostArena& operator=(const HostArena&) = delete;
  ~HostArena();

  std::span<float> values() const { return values_; }

 private:
  std::span<float> values_;
  std::jthread sweeper_;
};

}  // namespace easgd
