#include "data/numbers.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <string>

#include "data/names.h"
#include "easgd/base/text.h"

namespace easgd {

std::optional<double> parse_number(std::string_view text) {
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  double value = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (failure == std::errc() && end == text.data() + text.size() && std::isfinite(value))
    return value;
  if (failure == std::errc::result_out_of_range && end == text.data() + text.size() &&
      (text.find("e-") != std::string_view::npos || text.find("E-") != std::string_view::npos))
    return 0;
  if (text.starts_with("np.") && text.ends_with(')') && text.find('(') != std::string_view::npos) {
    text.remove_prefix(text.rfind('(') + 1);  // NumPy 2 shows a value as np.float64(1.5).
    return parse_number(text.substr(0, text.size() - 1));
  }
  const std::string word = text.size() <= 5 ? lower_case(text) : "";
  return word == "true" ? 1 : word == "false" ? 0 : std::optional<double>();
}

std::optional<double> parse_number(std::string_view text, char mark) {
  std::string plain;
  if (text.starts_with("\u2212")) {
    plain = "-";
    text.remove_prefix(3);
  }
  const std::string_view other = mark == '.' ? "," : ".";
  const auto is_digit = [&](std::size_t at) {
    return at < text.size() && text[at] >= '0' && text[at] <= '9';
  };
  bool grouped = false;
  while (!text.empty()) {
    std::size_t gap = 0;
    for (const std::string_view each :
         std::initializer_list<std::string_view>{other, " ", "'", "\u00a0", "\u202f", "\u2019"}) {
      if (text.starts_with(each)) gap = each.size();
    }
    if (gap == 0) {
      plain += text.front() == mark ? '.' : text.front();
      text.remove_prefix(1);
      continue;
    }
    constexpr std::size_t kMostDigits = 20;
    if (plain.size() > kMostDigits) return std::nullopt;
    const auto before = parse_integer(plain.starts_with('+') ? plain.substr(1) : plain);
    const bool may_follow =
        before && *before != 0 && (grouped || (*before > -1000 && *before < 1000));
    if (!may_follow || !is_digit(gap) || !is_digit(gap + 1) || !is_digit(gap + 2) ||
        is_digit(gap + 3))
      return std::nullopt;
    grouped = true;
    text.remove_prefix(gap);
  }
  return parse_number(plain);
}

std::optional<double> parse_shown_number(std::string_view text, char mark) {
  if (const auto plain = parse_number(text, mark)) return plain;
  double factor = 1;
  const auto take = [&](std::string_view front, std::string_view back) {
    if (text.size() <= front.size() + back.size() || !text.starts_with(front) ||
        !text.ends_with(back))
      return false;
    text = without_spaces(text.substr(front.size(), text.size() - front.size() - back.size()));
    return true;
  };
  const auto take_sign = [&] {
    if (factor > 0 && (take("(", ")") || take("-", "") || take("\u2212", ""))) factor = -factor;
  };
  take_sign();
  if (take("", "%")) {
    factor /= 100;
  } else if (std::ranges::any_of(std::array{"$", "\u20ac", "\u00a3", "\u00a5"},
                                 [&](auto sign) { return take(sign, "") || take("", sign); })) {
    take_sign();
  }
  const bool starts_well = !text.empty() && ((text[0] >= '0' && text[0] <= '9') || text[0] == mark);
  const auto value = starts_well ? parse_number(text, mark) : std::nullopt;
  return value ? std::optional(*value * factor) : std::nullopt;
}

bool has_leading_zero(std::string_view text) {
  if (text.starts_with('-')) text.remove_prefix(1);
  return text.size() > 1 && text[0] == '0' && text[1] >= '0' && text[1] <= '9';
}

std::optional<std::int64_t> whole_number_with_exponent(std::string_view text) {
  const std::size_t digit = text.starts_with('-') ? 1 : 0;
  // A code such as 12e45 has neither the point nor the sign.
  if (text.size() < digit + 7 || text[digit + 1] != '.' || text[text.size() - 3] != '+')
    return std::nullopt;
  const double value = parse_number(text).value_or(0.5);
  if (value != std::floor(value) || std::abs(value) > 0x1p53) return std::nullopt;
  return static_cast<std::int64_t>(value);
}

std::string_view without_zero_fraction(std::string_view text) {
  const std::size_t point = text.find_last_not_of('0');
  const bool has_one =
      point < text.size() - 1 && text[point] == '.' && parse_integer(text.substr(0, point));
  return has_one ? text.substr(0, point) : text;
}

}  // namespace easgd
