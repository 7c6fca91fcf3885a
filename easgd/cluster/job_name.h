#pragma once

#include <algorithm>
#include <cctype>
#include <string_view>

namespace easgd {

inline constexpr const char* kNameRule = "a letter followed by letters, digits or underscores";

/// The rule for jobs and device types.
inline bool is_valid_name(std::string_view name) {
  return !name.empty() && std::isalpha(static_cast<unsigned char>(name.front())) != 0 &&
         std::all_of(name.begin(), name.end(), [](unsigned char letter) {
           return std::isalnum(letter) != 0 || letter == '_';
         });
}

}  // namespace easgd
