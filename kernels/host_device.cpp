#include "kernels/host_device.h"

#include <cstring>
#include <new>

namespace easgd::kernels {
namespace {

constexpr std::align_val_t kAlignment{64};

class ReachedEvent final : public Event {
 public:
  void record(Stream /*stream*/) override {}
  void precede(Stream /*stream*/) override {}
  bool reached() override { return true; }
  void wait() override {}
};

}  // namespace

void* HostDevice::allocate(std::size_t bytes, Memory /*memory*/) {
  return std::memset(::operator new(bytes, kAlignment), 0, bytes);
}

void HostDevice::release(void* data, Memory /*memory*/) noexcept {
  ::operator delete(data, kAlignment);
}

void HostDevice::copy(void* to, const void* from, std::size_t bytes, Stream /*stream*/) {
  std::memcpy(to, from, bytes);
}

void HostDevice::clear(void* data, std::size_t bytes) { std::memset(data, 0, bytes); }

std::unique_ptr<Event> HostDevice::make_event() { return std::make_unique<ReachedEvent>(); }

}  // namespace easgd::kernels
