#pragma once

#include <optional>
#include <vector>

#include "easgd/variables/layout.h"
#include "kernels/packing.h"

namespace easgd::sync {

struct ParameterGroup;

/// Where a device puts the changes of its weights, if it rounds them itself.
///
/// The device keeps a base: its own copy of the center. A snapshot packs weights - base, and adds
/// that to the base as it was rounded. An exchange's result is then subtracted from both.
struct PackedChanges {
  /// One shard's part of a variable, which starts a block of its own.
  struct Run {
    std::size_t variable = 0;
    std::size_t begin = 0;  ///< In the arena.
    std::size_t count = 0;
    std::size_t first_word = 0;
  };

  /// Nothing unless the group sends few bits both ways, and each piece of it is contiguous.
  static std::optional<PackedChanges> of(const ParameterGroup& group, const Layout& layout);

  kernels::Packing packing = kernels::Packing::kInt2;
  std::vector<Run> runs;  ///< In the arena's order.
  std::size_t words = 0;
};

}  // namespace easgd::sync
