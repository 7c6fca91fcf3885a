#pragma once

#include <functional>
#include <map>
#include <string>
#include <string_view>

namespace easgd::test {

/// Takes any bytes, and says whether they were accepted. Anything but an InputError is a fault.
using FuzzTarget = std::function<bool(std::string_view)>;

/// By the name of their folder in `corpus/`.
std::map<std::string, FuzzTarget> fuzz_targets();

}  // namespace easgd::test
