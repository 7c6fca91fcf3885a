#include "test/support/allocations.h"

#include <dlfcn.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <new>

namespace {

thread_local easgd::test::Allocations* watcher = nullptr;

[[maybe_unused]] void* allocate(std::size_t bytes, std::size_t alignment, const void* caller) {
  if (watcher != nullptr) {
    Dl_info place{};
    if (::dladdr(caller, &place) != 0 && std::strstr(place.dli_fname, "libdnnl") != nullptr) {
      watcher->largest_in_onednn = std::max(watcher->largest_in_onednn, bytes);
    } else {
      ++watcher->ours;
    }
  }
  void* memory = nullptr;
  if (::posix_memalign(&memory, std::max(alignment, alignof(std::max_align_t)), bytes) != 0) {
    throw std::bad_alloc();
  }
  return memory;
}

}  // namespace

// A sanitizer must see both ends of every allocation, so there its own operators stay.
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
void* operator new(std::size_t bytes) { return allocate(bytes, 1, __builtin_return_address(0)); }
void* operator new(std::size_t bytes, std::align_val_t alignment) {
  return allocate(bytes, static_cast<std::size_t>(alignment), __builtin_return_address(0));
}
void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
#endif

easgd::test::Allocations easgd::test::count_allocations(const std::function<void()>& action) {
  Allocations seen;
  watcher = &seen;
  try {
    action();
  } catch (...) {
    watcher = nullptr;
    throw;
  }
  watcher = nullptr;
  return seen;
}
