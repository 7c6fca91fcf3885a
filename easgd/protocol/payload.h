#pragma once

#include <memory>

namespace easgd::protocol {

/// Floats on their way, or the words that a codec packs them into. Without an owner they are
/// borrowed from the sender.
struct Payload {
  std::shared_ptr<void> owner;
  float* data = nullptr;
  std::size_t size = 0;

  /// Uninitialised.
  static Payload allocate(std::size_t size);
  static Payload copy_of(const void* floats, std::size_t size);
};

}  // namespace easgd::protocol
