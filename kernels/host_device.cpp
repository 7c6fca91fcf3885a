#include "kernels/host_device.h"

#include <sys/mman.h>

#include <cstdlib>
#include <cstring>
#include <new>

namespace easgd::kernels {
namespace {

constexpr std::size_t kAlignment = 64;
constexpr std::size_t kPage = 4096;
/// From here on, rows read at random would miss the TLB on most accesses.
constexpr std::size_t kWorthHugePages = std::size_t{32} << 20U;

class ReachedEvent final : public Event {
 public:
  void record(Stream /*stream*/) override {}
  void precede(Stream /*stream*/) override {}
  bool reached() override { return true; }
  void wait() override {}
};

}  // namespace

// calloc's pages cost nothing until they are touched, and a table's part of the gradient never is.
// Its own pointer is kept just before the aligned one.
void* HostDevice::allocate(std::size_t bytes, Memory /*memory*/) {
  auto* whole = static_cast<char*>(std::calloc(bytes + kAlignment, 1));
  if (whole == nullptr) throw std::bad_alloc();
  const auto address = reinterpret_cast<std::uintptr_t>(whole);
  if (bytes >= kWorthHugePages) ::madvise(whole - address % kPage, bytes, MADV_HUGEPAGE);
  char* aligned = whole + kAlignment - address % kAlignment;
  reinterpret_cast<void**>(aligned)[-1] = whole;
  return aligned;
}

void HostDevice::release(void* data, Memory /*memory*/) noexcept {
  std::free(static_cast<void**>(data)[-1]);
}

void HostDevice::copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
}

void HostDevice::clear(void* data, std::size_t bytes) { std::memset(data, 0, bytes); }

std::unique_ptr<Event> HostDevice::make_event() { return std::make_unique<ReachedEvent>(); }

}  // namespace easgd::kernels
