#pragma once
// Numbers as people and spreadsheets write them.

#include <cstdint>
#include <optional>
#include <string_view>

namespace easgd {

inline constexpr const char* kNotUtf8 =
    "the text is not UTF-8; save the file as that, or set data.encoding, such as to windows-1252";

/// A finite number as programs write it, or true or false.
std::optional<double> parse_number(std::string_view text);

/// With `mark` before the fraction, and thousands perhaps set apart by the other of "." and ",", by
/// spaces or by apostrophes.
std::optional<double> parse_number(std::string_view text, char mark);

/// The same, as a spreadsheet may show it: a percentage, an amount of money, or a loss in brackets.
std::optional<double> parse_shown_number(std::string_view text, char mark);

/// As in "007", which is a code more than a number.
bool has_leading_zero(std::string_view text);
/// 3 for "3.000e+00", as NumPy writes it.
std::optional<std::int64_t> whole_number_with_exponent(std::string_view text);
/// "3" for "3.0", as a whole number comes out of a column of floats.
std::string_view without_zero_fraction(std::string_view text);

}  // namespace easgd
