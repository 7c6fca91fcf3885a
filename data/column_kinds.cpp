#include "data/column_kinds.h"

#include <fmt/format.h>

#include "data/numbers.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"

namespace easgd {

void ValueCensus::add(std::string_view text) {
  if (parse_number(text, '.') || parse_number(text, ',')) {
    ++numbers_;
    padded_ += has_leading_zero(text) ? 1 : 0;
  } else if (parse_shown_number(text, '.') || parse_shown_number(text, ',')) {
    ++shown_numbers_;
  } else {
    ++words_;
    if (some_words_.size() < 2) some_words_.emplace(text);
  }
}

bool ValueCensus::is_categorical(bool is_embedded, const Reading& reading) const {
  if (is_embedded) return words_ + shown_numbers_ + padded_ > 0;
  const double most_mistakes = reading.bad_rows ? reading.bad_rows->most_share() : 0.01;
  const std::size_t numbers = numbers_ + shown_numbers_;
  return words_ > numbers ||
         (some_words_.size() > 1 &&
          static_cast<double>(words_) > most_mistakes * static_cast<double>(words_ + numbers));
}

std::vector<bool> picked_by(const std::vector<std::string>& names,
                            const std::vector<std::string>& columns) {
  NameIndex index;
  for (std::size_t i = 0; i < columns.size(); ++i) index.add(columns[i], i);
  std::vector<bool> picked(columns.size());
  for (const std::string& name : names) {
    if (const auto place = index.find(name)) picked[*place] = true;
  }
  return picked;
}

std::vector<std::size_t> find_columns(const std::string& path,
                                      std::vector<NameMatcher::Wanted> wanted,
                                      std::vector<std::string> names,
                                      std::vector<Partition>& partitions) {
  NameMatcher matcher(std::move(wanted));
  try {
    std::erase_if(partitions, [&](const Partition& each) { return find_name(each.name, names); });
    for (const Partition& each : partitions) names.push_back(each.name);
    const std::vector<std::size_t>& places = matcher.match(names);
    if (matcher.absent().empty()) return places;
  } catch (const InputError& doubt) {
    throw InputError(path + ": " + doubt.what());
  }
  throw InputError(fmt::format("{}: no column is called {}; it has {}", path,
                               some_of(matcher.absent()), some_of(names)));
}

void assign_kinds(Options& data, const std::string& path, const std::vector<std::string>& numeric,
                  const std::vector<std::string>& categorical) {
  constexpr std::size_t kMostColumns = 20000;
  if (numeric.empty() && categorical.empty())
    throw InputError(path + " has no column but the label");
  if (numeric.size() + categorical.size() > kMostColumns)
    throw InputError(path + " has over 20,000 columns; list those to use, or save it as NumPy's");
  config::assign(data, "numeric=" + config::json_texts(numeric));
  config::assign(data, "categorical=" + config::json_texts(categorical));
}

}  // namespace easgd
