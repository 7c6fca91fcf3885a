#include "data/labels.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>

#include "data/columns.h"
#include "data/numbers.h"
#include "easgd/base/config_reading.h"
#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd {
namespace {

/// Nothing for a code, such as 007 or 1e5.
std::optional<double> value_of_label(std::string_view text) {
  const std::size_t exponent = text.find_first_of("eE");
  const bool is_code = has_leading_zero(text) ||
                       (exponent < text.size() - 1 && std::isdigit(text[exponent + 1] & 0xff) != 0);
  const auto value = is_code ? std::nullopt : parse_number(text);
  return value && std::abs(*value) < 0x1p53 ? value : std::nullopt;
}

}  // namespace

LabelScale LabelScale::read(Options& data) {
  if (data.has_section("normalize_label")) {
    Options given = data.section("normalize_label");
    return {given.number("mean", {-3e38, 3e38}), given.number("std", {1e-30, 3e38})};
  }
  if (data.has("normalize_label"))
    config::or_words("{mean: ..., std: ...}", [&] {
      return data.choice("normalize_label", {"auto", "none"});
    });
  return {};
}

Labels::Labels(Options& data) : scale_(LabelScale::read(data)) {
  if (data.has("class_names")) names_ = data.texts("class_names");
  for (const std::string& name : names_) {
    if (const auto value = value_of_label(name)) by_value_.emplace(*value, classes_.size());
    classes_.emplace(without_zero_fraction(name), classes_.size());
    takes_class_numbers_ = takes_class_numbers_ && !parse_number(name);
  }
  if (classes_.size() != names_.size()) data.fail("class_names", "has a name twice");
  if (by_value_.size() != names_.size()) by_value_.clear();
  if (!data.has("label_map")) return;
  Options map = data.section("label_map");
  for (const std::string& from : map.keys()) renamed_[from] = map.text(from);
}

std::string Labels::name_of(std::string_view text) const {
  text = without_zero_fraction(text);
  auto renamed = renamed_.find(text);
  if (const auto whole = whole_number_with_exponent(text); whole && renamed == renamed_.end())
    renamed = renamed_.find(std::to_string(*whole));
  if (renamed != renamed_.end()) return renamed->second;
  if (text.empty()) throw InputError("the label is empty; fill it in, or remove the row");
  if (Columns::is_usually_missing(text) && !classes_.contains(text)) {
    throw InputError(
        fmt::format("the label is {}; remove the row, or if that is a class, list data.class_names",
                    in_quotes(text)));
  }
  if (!is_utf8(text)) throw InputError(kNotUtf8);
  return std::string(text);
}

std::int32_t Labels::of_text(std::string_view text) const {
  const std::string name = name_of(text);
  if (kind == Kind::kNumbers) {
    const auto value = parse_number(name);
    if (!value)
      throw InputError(
          fmt::format("the label {} is not a number, as squared_error needs", in_quotes(name)));
    return of_number(*value);
  }
  if (const auto found = find(name)) return *found;
  auto number = parse_integer(name);
  if (!number) number = whole_number_with_exponent(name);
  if (number >= 0 && number < std::ssize(names_) && takes_class_numbers_)
    return static_cast<std::int32_t>(*number);
  throw InputError(fmt::format(
      "the label {0} is not one of the training classes ({1}). If it stands for one, say so with "
      "data.label_map: {{{0}: {2}}}",
      in_quotes(name), some_of(names_),
      in_quotes(names_.empty() ? "CLASS" : nearest(name, names_))));
}

std::optional<std::int32_t> Labels::find(const std::string& name) const {
  if (const auto found = classes_.find(name); found != classes_.end()) return found->second;
  const auto value = value_of_label(name);
  const auto found = value ? by_value_.find(*value) : by_value_.end();
  return found != by_value_.end() ? std::optional(found->second) : std::nullopt;
}

void Labels::check(std::string_view text) const {
  kind == Kind::kClasses&& names_.empty() ? void(name_of(text)) : void(of_text(text));
}

std::int32_t Labels::of_number(double value) const {
  if (kind == Kind::kNumbers) {
    if (!(std::abs(value) <= FLT_MAX)) throw InputError(fmt::format("the label is {}", value));
    return std::bit_cast<std::int32_t>(
        static_cast<float>((value - scale_.mean) / scale_.deviation));
  }
  if (!renamed_.empty()) value = parse_number(name_of(fmt::format("{}", value))).value_or(NAN);
  if (value != std::floor(value) || std::abs(value) >= 0x1p24) {
    throw InputError(
        fmt::format("the label {} is no class number; to predict a number, set "
                    "model.loss: squared_error",
                    value));
  }
  return static_cast<std::int32_t>(value);
}

std::vector<std::string> in_class_order(const std::set<std::string>& names, bool merges_spellings) {
  std::vector<std::string> ordered(names.begin(), names.end());
  if (merges_spellings &&
      std::ranges::all_of(names, [](auto& name) { return value_of_label(name).has_value(); })) {
    std::map<double, std::string> classes;
    for (const std::string& name : names) {
      const double value = *value_of_label(name);
      const bool is_usual =
          name.find_first_of("eE(") >= name.size() - 1 && !classes.contains(value);
      classes[value] = is_usual ? name : fmt::format("{}", value);
    }
    ordered.clear();
    for (const auto& each : classes) ordered.push_back(each.second);
  }
  if (std::all_of(names.begin(), names.end(),
                  [](const auto& name) { return parse_number(name); })) {
    std::stable_sort(ordered.begin(), ordered.end(), [](const auto& a, const auto& b) {
      return parse_number(a) < parse_number(b);
    });
  }
  return ordered;
}

}  // namespace easgd
