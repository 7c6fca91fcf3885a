#pragma once

#include "kernels/device.h"

namespace easgd::kernels {

/// Memory, streams and events for devices that finish each operation before returning.
class HostDevice : public Device {
 public:
  void* allocate(std::size_t bytes, Memory memory) override;
  void release(void* data, Memory memory) noexcept override;
  void copy(void* to, const void* from, std::size_t bytes, Stream stream) override;
  std::unique_ptr<Event> make_event() override;
  void synchronize() override {}
  void* native_stream() override { return nullptr; }
  void clear(void* data, std::size_t bytes) override;
  std::function<void()> repeatable(std::function<void()> work) override { return work; }
};

}  // namespace easgd::kernels
