#pragma once

#include <span>

#include "easgd/protocol/messages.h"

namespace easgd {

/// One operation on the whole center, in memory that the caller lends until it is over.
struct Transfer {
  protocol::Operation operation = protocol::Operation::kPull;
  /// Where each of the layout's variables starts. They need not be next to each other.
  std::span<float* const> variables;
  float moving_rate = 0;
  /// An exchange replaces each value x by d, for the caller to subtract later; or with this set,
  /// by x - d.
  bool subtract = false;
};

}  // namespace easgd
