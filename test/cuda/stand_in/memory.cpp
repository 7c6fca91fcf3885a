#include <sys/mman.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>

#include "test/cuda/stand_in/stand_in.h"

namespace stand_in {
namespace {

constexpr int kMaxDevices = 8;
/// Addresses are never used twice, so that a stale pointer stays wrong.
constexpr std::size_t kSpaceBytes = std::size_t{16} << 30U;
constexpr std::size_t kRedZoneBytes = 256;
constexpr std::size_t kPageBytes = 4096;
/// A signalling NaN. A quiet one would survive being read, added to and written back.
constexpr std::uint32_t kPoison = 0x7fa5a5a5;

struct Space {
  std::size_t next = 0;
  std::size_t used = 0;
  std::map<char*, std::size_t> allocations;
  int open = 0;
};

Space& space_of(int device) {
  static auto* spaces = new std::vector<Space>(kMaxDevices);  // Outlives the users' statics.
  return spaces->at(device);
}

void on_bad_access(int /*signal*/, siginfo_t* info, void* /*context*/) {
  if (device_at(info->si_addr) < 0) {
    std::signal(SIGSEGV, SIG_DFL);
    return;
  }
  fault(running_thread().device < 0 ? "the host touched device memory"
                                    : "a kernel touched memory that is not its device's");
}

char* base_of(int device) {
  static char* const all = [] {
    struct sigaction action {};
    action.sa_sigaction = on_bad_access;
    action.sa_flags = SA_SIGINFO;
    ::sigaction(SIGSEGV, &action, nullptr);
    void* space = ::mmap(nullptr, kMaxDevices * kSpaceBytes, PROT_NONE,
                         MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    require(space != MAP_FAILED, "cannot reserve address space");
    return static_cast<char*>(space);
  }();
  return all + device * kSpaceBytes;
}

char poison_at(const char* address) {
  return static_cast<char>(kPoison >> (8 * (reinterpret_cast<std::uintptr_t>(address) % 4)));
}

bool is_poison(const char* zone) {
  return std::all_of(zone, zone + kRedZoneBytes,
                     [](const char& byte) { return byte == poison_at(&byte); });
}

std::size_t footprint(std::size_t bytes) {
  return (bytes + 2 * kRedZoneBytes + kPageBytes - 1) / kPageBytes * kPageBytes;
}

}  // namespace

std::size_t total_bytes() { return std::stoull(setting("STAND_IN_MIB", "1024")) << 20U; }
std::size_t free_bytes(int device) { return total_bytes() - space_of(device).used; }

void* allocate(int device, std::size_t bytes) {
  Space& space = space_of(device);
  if (bytes > free_bytes(device) || space.next + footprint(bytes) > kSpaceBytes) return nullptr;
  char* start = base_of(device) + space.next;
  space.next += footprint(bytes);
  space.used += bytes;
  with_memory_of(device, [&] {
    std::fill_n(reinterpret_cast<std::uint32_t*>(start), footprint(bytes) / 4, kPoison);
    space.allocations[start + kRedZoneBytes] = bytes;
  });
  return start + kRedZoneBytes;
}

void release(void* data) {
  require(device_at(data) >= 0, "cudaFree of memory that is not a device's");
  Space& space = space_of(device_at(data));
  const auto entry = space.allocations.extract(static_cast<char*>(data));
  require(!entry.empty(), "cudaFree of memory that is not allocated");
  space.used -= entry.mapped();
  ::madvise(entry.key() - kRedZoneBytes, footprint(entry.mapped()), MADV_DONTNEED);
}

int device_at(const void* address) {
  const std::uintptr_t offset =
      reinterpret_cast<std::uintptr_t>(address) - reinterpret_cast<std::uintptr_t>(base_of(0));
  return offset < kMaxDevices * kSpaceBytes ? static_cast<int>(offset / kSpaceBytes) : -1;
}

bool is_allocated(int device, const void* data, std::size_t bytes) {
  const auto& allocations = space_of(device).allocations;
  char* start = const_cast<char*>(static_cast<const char*>(data));
  auto entry = allocations.upper_bound(start);
  if (entry == allocations.begin()) return false;
  --entry;
  return start + bytes <= entry->first + entry->second;
}

void require_allocated(int device, const void* data, std::size_t bytes) {
  require(is_allocated(device, data, bytes), "a range is not inside an allocation of the device");
}

void with_memory_of(int device, const std::function<void()>& work) {
  Space& space = space_of(device);
  if (space.open++ == 0) ::mprotect(base_of(device), space.next, PROT_READ | PROT_WRITE);
  work();
  for (const auto& [start, bytes] : space.allocations) {
    require(is_poison(start - kRedZoneBytes) && is_poison(start + bytes),
            "an overrun wrote outside an allocation");
  }
  if (--space.open == 0) ::mprotect(base_of(device), space.next, PROT_NONE);
}

}  // namespace stand_in
