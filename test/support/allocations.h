#pragma once

#include <cstddef>
#include <functional>

namespace easgd::test {

struct Allocations {
  std::size_t ours = 0;
  /// oneDNN builds a small table of arguments whenever it runs an operation.
  std::size_t largest_in_onednn = 0;
};

/// Watches `operator new` on this thread while `action` runs.
Allocations count_allocations(const std::function<void()>& action);

}  // namespace easgd::test
