#pragma once

#include <sys/mman.h>

#include <map>
#include <new>

#include "easgd/base/host_arena.h"

namespace easgd::ps {

/// Memory for the segments of one index, in huge pages, since every lookup lands somewhere else in
/// it. Segments grow in step and never shrink, so those of one size share a region, which goes
/// back to the system when the last has outgrown it.
class SegmentMemory {
 public:
  explicit SegmentMemory(std::size_t segments) : segments_(segments) {}

  void* allocate(std::size_t bytes) {
    const std::size_t floats = (bytes + kLine - 1) / kLine * kLine / sizeof(float);
    if (floats * sizeof(float) * segments_ < kLeastRegion) return ::operator new(bytes);
    Region& region = regions_.try_emplace(bytes, floats * segments_).first->second;
    const std::span<float> all = region.memory.values();
    if (region.taken == 0) ::madvise(all.data(), all.size_bytes(), MADV_HUGEPAGE);
    if (region.taken == segments_) return ::operator new(bytes);
    ++region.in_use;
    return &all[region.taken++ * floats];
  }

  void release(void* data, std::size_t bytes) {
    const auto found = regions_.find(bytes);
    const auto all = found != regions_.end() ? found->second.memory.values() : std::span<float>();
    if (std::less()(data, static_cast<void*>(all.data())) ||
        !std::less()(data, static_cast<void*>(all.data() + all.size())))
      return ::operator delete(data);
    if (--found->second.in_use == 0) regions_.erase(found);
  }

 private:
  static constexpr std::size_t kLine = 64;
  static constexpr std::size_t kLeastRegion = std::size_t{2} << 20U;

  struct Region {
    explicit Region(std::size_t floats) : memory(floats) {}

    HostArena memory;
    std::size_t taken = 0;
    std::size_t in_use = 0;
  };

  std::size_t segments_;
  std::map<std::size_t, Region> regions_;  ///< By the size of a segment.
};

template <class T>
struct SegmentAllocator {
  using value_type = T;

  explicit SegmentAllocator(SegmentMemory* from) : memory(from) {}
  template <class Other>
  SegmentAllocator(const SegmentAllocator<Other>& other)  // NOLINT(*-explicit-*)
      : memory(other.memory) {}

  T* allocate(std::size_t count) { return static_cast<T*>(memory->allocate(count * sizeof(T))); }
  void deallocate(T* data, std::size_t count) { memory->release(data, count * sizeof(T)); }
  bool operator==(const SegmentAllocator&) const = default;

  SegmentMemory* memory;
};

}  // namespace easgd::ps
