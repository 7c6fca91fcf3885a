#include "data/precedent.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"

namespace easgd {
namespace {

std::vector<std::string> listed_in(Options& data, const char* key) {
  return data.has(key) ? data.texts(key) : std::vector<std::string>();
}

/// The place of each of the `earlier` among `names`; nothing unless all are there.
std::optional<std::vector<std::size_t>> places_among(const std::vector<std::string>& earlier,
                                                     const std::vector<std::string>& names) {
  std::vector<NameMatcher::Wanted> wanted;
  for (const std::string& name : earlier) wanted.push_back({name});
  NameMatcher matcher(std::move(wanted));
  const std::vector<std::size_t>& places = matcher.match(names);
  return matcher.absent().empty() ? std::optional(places) : std::nullopt;
}

/// Means and deviations that a config writes out go with their columns.
void move_statistics(Options& data, const std::vector<std::size_t>& places) {
  if (!data.has_section("normalize")) return;
  const Columns columns(data);
  for (const std::string key : {"mean", "std"}) {
    const std::vector<std::string> values = data.section("normalize").texts(key);
    if (values.size() != columns.numbers()) continue;
    std::vector<std::string> moved;
    for (const std::size_t place : places) {
      const Column& column = columns.all()[place];
      for (std::size_t i = 0; i < column.length; ++i) moved.push_back(values[column.offset + i]);
    }
    config::assign(data, "normalize." + key + "=" + config::json_texts(moved));
  }
}

}  // namespace

bool Statistics::is_whole() const { return std::ranges::count(means, "") == 0; }

std::string Statistics::yaml() const {
  return fmt::format("{{mean: [{}], std: [{}]}}", join(means), join(deviations));
}

Precedent::Precedent(std::string place, Options earlier, bool is_resumed)
    : place_(std::move(place)),
      data_(earlier.section("data")),
      model_(earlier.section("model")),
      is_resumed_(is_resumed) {}

std::vector<std::string> Precedent::listed(const char* key) const { return listed_in(data_, key); }

void Precedent::lend(Options& data, const std::string& key) const {
  if (!data.has(key) && data_.has(key))
    config::assign(data, key + "=" + config::to_json(*data_.node().find(key)), {place_, {}});
}

void Precedent::lend_columns(Options& data, const Columns* found) const {
  std::vector<std::string> earlier = listed("numeric");
  for (const std::string& name : listed("categorical")) earlier.push_back(name);
  if (earlier.empty()) return;
  if (found != nullptr) {
    std::vector<std::string> names = listed_in(data, "numeric");
    for (const std::string& name : listed_in(data, "categorical")) names.push_back(name);
    const auto places = places_among(earlier, names);
    if (!places) return;
    for (const std::size_t place : *places) names[place].clear();
    std::erase(names, "");
    if (!names.empty()) {
      log::warning(
          fmt::format("{} did not read {}, so neither does this run; to add columns, list "
                      "all in data.numeric and data.categorical",
                      place_, some_of(names)));
    }
  }
  for (const std::string key : {"numeric", "categorical"})
    config::assign(data, key + "=" + config::json_texts(listed(key.c_str())));
  lend(data, "lists");
}

void Precedent::order_columns(Options& data) const {
  bool are_same = true;
  for (const char* key : {"numeric", "categorical"}) {
    const std::vector<std::string> names = listed_in(data, key);
    const auto places = places_among(listed(key), names);
    if (!places || places->size() != names.size()) {
      are_same = false;
    } else if (!std::ranges::is_sorted(*places)) {
      if (std::string_view(key) == "numeric") move_statistics(data, *places);
      std::vector<std::string> ordered;
      for (const std::size_t place : *places) ordered.push_back(names[place]);
      config::assign(data, key + ("=" + config::json_texts(ordered)));
    }
  }
  if (!are_same || is_resumed_) return;
  for (const char* key : {"divide_by", "lists", "list_separator", "long_lists", "log", "missing",
                          "bucketize", "id_weights"}) {
    const bool is_usual = std::string_view(key) == "divide_by" && data_.is(key, "1");
    if (!is_usual) lend(data, key);
  }
  if (!data.has("normalize") && !data_.has_section("normalize"))
    config::assign(data, "normalize=none");
}

std::int64_t Precedent::category_format() const {
  return data_.has("category_format") ? data_.integer("category_format", {1, 2})
         : listed("categorical").empty() && !data_.has("group") ? 2
                                                                : 1;
}

std::vector<std::string> Precedent::class_names() const { return listed("class_names"); }

Statistics Precedent::statistics(std::size_t period, const Columns* columns, float scale) const {
  Statistics kept{std::vector<std::string>(period), std::vector<std::string>(period)};
  const double divisor = data_.has("divide_by") ? data_.number("divide_by", {1e-30, 1e30}) : 1;
  if (!data_.has_section("normalize") || static_cast<float>(1 / divisor) != scale) return kept;
  const Statistics earlier{data_.section("normalize").texts("mean"),
                           data_.section("normalize").texts("std")};
  if (earlier.means.empty() || earlier.deviations.empty()) return kept;
  const auto copy = [&](std::size_t from, std::size_t to, std::size_t count) {
    for (std::size_t i = 0; i < count; ++i) {
      kept.means[to + i] = earlier.means[(from + i) % earlier.means.size()];
      kept.deviations[to + i] = earlier.deviations[(from + i) % earlier.deviations.size()];
    }
  };
  const Columns before(data_);
  if (columns == nullptr) {
    if (before.all().empty() && (earlier.means.size() == period || earlier.means.size() == 1))
      copy(0, 0, period);
    return kept;
  }
  NameIndex numbers;
  for (const Column& column : before.all()) {
    if (column.offset < before.numbers()) numbers.add(column.name, &column - before.all().data());
  }
  for (const Column& column : columns->all()) {
    const auto place = column.offset < period ? numbers.find(column.name) : std::nullopt;
    if (place && before.all()[*place].log == column.log &&
        before.all()[*place].length == column.length)
      copy(before.all()[*place].offset, column.offset, column.length);
  }
  return kept;
}

}  // namespace easgd
