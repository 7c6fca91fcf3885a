#pragma once

#include <string_view>

#include "easgd/config/node.h"

namespace easgd::config {

inline constexpr std::size_t kMaxConfigBytes = std::size_t{4} << 20U;
inline constexpr std::size_t kMaxConfigDepth = 32;

/// Makes `into` what the text says, in time and memory that are linear in the result. With
/// `with_lines`, origins name their lines. Throws InputError.
void import_yaml(std::string_view text, const Origin& file, bool with_lines, Node& into);

bool is_a_scripts(const Node& node);
/// No reader of ours types a script's values, so an unquoted one is a flag or a number if it looks
/// like one, and is then spelt as JSON has it.
void type_unquoted(Node& node);

}  // namespace easgd::config
