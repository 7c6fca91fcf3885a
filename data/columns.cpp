#include "data/columns.h"

#include <fmt/format.h>
#include <strings.h>
#include <xxhash.h>

#include <algorithm>
#include <cfloat>
#include <charconv>
#include <cmath>

#include "data/ids.h"
#include "data/labels.h"
#include "data/numbers.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/error.h"

namespace easgd {
namespace {

using Role = Column::Role;

/// Or empty. Letter case does not matter.
template <class Words>
bool is_among(std::string_view text, const Words& words) {
  return text.empty() || std::any_of(words.begin(), words.end(), [&](std::string_view word) {
           return word.size() == text.size() &&
                  ::strncasecmp(word.data(), text.data(), word.size()) == 0;  // NOLINT: bounded.
         });
}

void check_room(const Column& column, std::size_t index) {
  if (index < column.length) return;
  throw InputError(
      fmt::format("{} has more than {} value{}; allow more with data.lists: {{{}: N}}{}",
                  column.name, column.length, column.length == 1 ? "" : "s", column.name,
                  column.length == 1 ? "" : ", or set data.long_lists to keep_first or keep_last"));
}

}  // namespace

Columns::Columns(Options& data, bool may_be_found) {
  std::set<std::string> names;
  for (const std::string key : {"numeric", "categorical"}) {
    for (const std::string& name : data.has(key) ? data.texts(key) : std::vector<std::string>()) {
      if (!names.insert(name).second)
        data.fail(key, fmt::format("{} is listed twice", in_quotes(name)));
      inputs_.add(name, columns_.size());
      columns_.push_back({name, key == "categorical"});
    }
  }
  const bool waits = may_be_found && columns_.empty();
  read_lists(data, waits);
  has_category_format_1_ =
      !data.has("category_format") || data.integer("category_format", {1, 2}) == 1;
  for (const std::string& name : data.has("log") ? data.texts("log") : std::vector<std::string>()) {
    if (waits) break;
    Column& column = named(data, "log", name);
    if (column.categorical) data.fail("log", in_quotes(name) + " is not numeric");
    column.log = true;
  }
  if (data.has("list_separator")) separator_ = data.text("list_separator");
  if (separator_.empty()) data.fail("list_separator", "is empty");
  if (data.has("missing")) missing_ = data.texts("missing");
  if (data.has("id_bits") && data.choice("id_bits", {"48", "64"}) == "64")
    id_floats_ = kFloatsAWideId;
  read_roles(data, waits);
  check_labels(data);
  for (Column& column : columns_) {
    column.offset = sample_size_;
    sample_size_ += column.length * (column.holds_ids() ? id_floats_ : 1);
    if (!column.categorical && column.role == Role::kInput) numbers_ = sample_size_;
  }
  constexpr std::size_t kMostValues = 1 << 24;
  if (sample_size_ > kMostValues) data.fail("lists", "makes a sample of over 2^24 values");
  missing_sample_.assign(sample_size_, NAN);
  for (const Column& column : columns_) {
    float* first = &missing_sample_[column.offset];
    for (std::size_t i = 0; column.holds_ids() && i < column.length; ++i)
      store_id({}, first + i * id_floats_, id_floats_);
    if (column.role == Role::kIdWeights || column.role == Role::kWeight)
      std::fill_n(first, column.length, 1.0F);
  }
}

void Columns::read_lists(Options& data, bool waits) {
  const std::string rule = data.has("long_lists")
                               ? data.choice("long_lists", {"error", "keep_first", "keep_last"})
                               : "error";
  if (!data.has("lists")) return;
  Options lists = data.section("lists");
  for (const std::string& name : lists.keys()) {
    const std::size_t length = lists_.emplace_back(name, lists.integer(name, {1, 1 << 20})).second;
    if (waits) continue;
    Column& column = named(lists, name, name);
    column.length = length;
    if (rule != "error")
      column.overflow =
          rule == "keep_last" ? Column::Overflow::kKeepLast : Column::Overflow::kKeepFirst;
  }
}

void Columns::read_roles(Options& data, bool waits) {
  const auto add = [&](const Column& column) {
    if (column.role != Role::kBucketized && column.role != Role::kGroup)
      set_aside_.push_back(column.name);
    if (!waits) columns_.push_back(column);
  };
  const auto each_key = [&](const char* key, const auto& visit) {
    if (!data.has(key)) return;
    Options section = data.section(key);
    for (const std::string& name : section.keys()) visit(section, name);
  };
  each_key("id_weights", [&](Options& section, const std::string& name) {
    const Column ids = waits ? Column{name, true} : named(section, name, name);
    if (!ids.categorical) section.fail(name, "is not categorical, so it has no ids to weigh");
    add({.name = section.text(name),
         .length = ids.length,
         .role = Role::kIdWeights,
         .weighted = ids.name,
         .overflow = ids.overflow});
  });
  each_key("bucketize", [&](Options& section, const std::string& name) {
    const std::vector<double> boundaries = section.numbers(name, {});
    if (boundaries.empty() ||
        std::ranges::adjacent_find(boundaries, std::greater_equal()) != boundaries.end())
      section.fail(name, "give the boundaries of its buckets, each above the one before");
    add({.name = name, .role = Role::kBucketized, .boundaries = boundaries});
  });
  each_key("other_labels", [&](Options& section, const std::string& name) {
    const bool is_binary = section.choice(name, {"binary", "number"}) == "binary";
    add({.name = name, .role = is_binary ? Role::kBinaryLabel : Role::kNumberLabel});
  });
  if (data.has("weight")) add({.name = data.text("weight"), .role = Role::kWeight});
  if (data.has("group"))
    add({.name = data.text("group"), .categorical = true, .role = Role::kGroup});
}

void Columns::check_labels(Options& data) const {
  std::set<std::string> inputs;
  for (const Column& column : columns_) {
    if (!column.goes_with_label()) inputs.insert(column.name);
  }
  if (data.has("label") && inputs.contains(data.text("label")))
    data.fail("label", "is also listed as an input, which would give the answer away");
  for (const Column& column : columns_) {
    if ((column.role == Role::kBinaryLabel || column.role == Role::kNumberLabel) &&
        inputs.contains(column.name)) {
      data.fail("", fmt::format("{} is a label and also an input, which would give the answer away",
                                in_quotes(column.name)));
    }
  }
}

Column& Columns::named(Options& options, std::string_view key, const std::string& name) {
  if (const auto place = inputs_.find(name)) return columns_[*place];
  options.fail(key, in_quotes(name) + " is in neither data.numeric nor data.categorical");
}

std::vector<NameMatcher::Wanted> Columns::wanted(bool with_label) const {
  std::vector<NameMatcher::Wanted> names;
  for (const Column& column : columns_) {
    const bool is_label = column.role == Role::kBinaryLabel || column.role == Role::kNumberLabel;
    if (with_label || !column.goes_with_label())
      names.push_back({column.name, column.role != Role::kInput && !is_label});
  }
  return names;
}

std::string Columns::features_json() const {
  std::vector<std::string> features;
  for (const Column& column : columns_) {
    // In the order of `Role`.
    constexpr std::array kRoles{"", "", "id_weights", "label", "label", "weight", "group"};
    const std::string role = kRoles.at(static_cast<std::size_t>(column.role));
    const std::string name = column.role == Role::kBucketized  ? column.name + "_bucketized"
                             : column.role == Role::kIdWeights ? column.weighted
                                                               : column.name;
    features.push_back(
        fmt::format("{{name: {}{}{}{}{}}}", config::json_text(name),
                    column.length > 1 ? fmt::format(", length: {}", column.length) : "",
                    column.holds_ids() ? ", categorical: true" : "",
                    column.holds_ids() && id_floats_ == kFloatsAWideId ? ", wide: true" : "",
                    role.empty() ? "" : ", role: " + role));
  }
  return "[" + join(features) + "]";
}

bool Columns::is_usually_missing(std::string_view text) {
  if (text.size() > 4 || (!text.empty() && text.front() >= '0' && text.front() <= '9'))
    return false;
  return is_among(text,
                  std::initializer_list<std::string_view>{"?", "na", "n/a", "#n/a", "nan", "null"});
}

bool Columns::is_missing(std::string_view text) const {
  return missing_ ? is_among(text, *missing_) : is_usually_missing(text);
}

void Columns::clear(float* sample) const { std::ranges::copy(missing_sample_, sample); }

void Columns::put_number(const Column& column, std::size_t index, double value,
                         float* sample) const {
  check_room(column, index);
  if (column.role == Role::kBucketized) {
    if (std::isnan(value)) return;
    const auto above = std::ranges::upper_bound(column.boundaries, value);
    return store_id(above - column.boundaries.begin(), sample + column.offset, id_floats_);
  }
  if (column.role == Role::kBinaryLabel && value != 0 && value != 1 && !std::isnan(value))
    throw InputError(fmt::format("{} is {}, but its loss needs 0 or 1", column.name, value));
  if ((column.role == Role::kWeight && !(value >= 0)) ||
      (column.role == Role::kIdWeights && std::isnan(value)))
    throw InputError(fmt::format("{} is {}, which cannot be a weight", column.name, value));
  if (column.log) value = std::copysign(std::log1p(std::abs(value)), value);
  if (std::abs(value) > FLT_MAX)
    throw InputError(fmt::format("{} is {}, which is too large", column.name, value));
  sample[column.offset + index] = static_cast<float>(value);
}

void Columns::put_category(const Column& column, std::size_t index, std::string_view text,
                           float* sample) const {
  text = without_zero_fraction(text);
  const bool is_own_spelling = !has_category_format_1_ && has_leading_zero(text);
  auto number = is_own_spelling ? std::nullopt : parse_integer(text);
  if (!number && !has_category_format_1_) number = whole_number_with_exponent(text);
  const bool is_wide = id_floats_ == kFloatsAWideId;
  if (number && (is_wide || static_cast<std::uint64_t>(*number) < kIdLimit))
    return put_whole_category(column, index, *number, sample);
  check_room(column, index);
  std::uint64_t id = 0;  // It may be beyond int64.
  const auto [end, failure] = std::from_chars(text.begin(), text.end(), id);
  const bool is_own_id = is_wide && !is_own_spelling && end == text.end() && failure == std::errc();
  // Two floats keep only the low 48 bits.
  float* at = sample + column.offset + index * id_floats_;
  store_id(is_own_id ? id : XXH64(text.data(), text.size(), 0), at, id_floats_);
  if (is_own_id) *at += kMarkOfLarge;
}

void Columns::put_whole_category(const Column& column, std::size_t index, std::int64_t number,
                                 float* sample) const {
  const auto id = static_cast<std::uint64_t>(number);
  if (id >= kIdLimit && id_floats_ != kFloatsAWideId)
    return put_category(column, index, std::to_string(number), sample);
  check_room(column, index);
  float* at = sample + column.offset + index * id_floats_;
  store_id(id, at, id_floats_);
  if (id >= kIdLimit) *at += number < 0 ? kMarkOfNegative : kMarkOfLarge;
}

void Columns::put_text(const Column& column, std::size_t index, std::string_view text,
                       float* sample) const {
  if (column.categorical) return put_category(column, index, text, sample);
  const auto number = parse_number(text);
  if (!number)
    throw InputError(fmt::format("{} is {}, which is not a number", column.name, in_quotes(text)));
  put_number(column, index, *number, sample);
}

}  // namespace easgd
