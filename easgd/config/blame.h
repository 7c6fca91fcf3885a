#pragma once

#include <string_view>

#include "easgd/error.h"
#include "easgd/options.h"

namespace easgd::config {

/// Calls `action`, and gives any InputError from it the place of `key`.
template <class Action>
auto blame(const Options& options, std::string_view key, const Action& action) {
  try {
    return action();
  } catch (const InputError& failure) {
    options.fail(key, failure.what());
  }
}

}  // namespace easgd::config
