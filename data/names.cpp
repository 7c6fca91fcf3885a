#include "data/names.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd {

std::string_view without_spaces(std::string_view text) {
  const auto is_plain = [](unsigned char letter) { return letter > ' ' && letter < 128; };
  if (text.empty() || (is_plain(text.front()) && is_plain(text.back()))) return text;
  for (std::size_t before = 0; before != text.size();) {
    before = text.size();
    for (const std::string_view space : {" ", "\t", "\u00a0"}) {
      if (text.starts_with(space)) text.remove_prefix(space.size());
      if (text.ends_with(space)) text.remove_suffix(space.size());
    }
  }
  return text;
}

std::string name_key(std::string_view name) {
  name = without_spaces(name);
  if (name.starts_with("# ")) name = without_spaces(name.substr(2));
  std::string key;
  for (const char letter : lower_case(name)) {
    const bool is_gap = std::string_view(" _-\t\r\n").find(letter) != std::string_view::npos;
    if (!is_gap || !key.ends_with('_')) key += is_gap ? '_' : letter;
  }
  return key;
}

NameMatcher::NameMatcher(std::vector<Wanted> wanted, bool last_wins)
    : wanted_(std::move(wanted)), last_wins_(last_wins) {
  for (std::size_t i = 0; i < wanted_.size(); ++i) {
    by_name_.emplace(wanted_[i].name, i);
    by_key_.emplace(name_key(wanted_[i].name), i);
  }
}

const std::vector<std::size_t>& NameMatcher::match(const std::vector<std::string>& offered) {
  return match(std::vector<std::string_view>(offered.begin(), offered.end()));
}

const std::vector<std::size_t>& NameMatcher::match(std::span<const std::string_view> offered) {
  if (has_matched_ && std::ranges::equal(offered, last_offered_)) return places_;
  has_matched_ = false;
  places_.assign(wanted_.size(), kAbsent);
  for (std::size_t place = 0; place < offered.size(); ++place) {
    for (auto [each, end] = by_name_.equal_range(offered[place]); each != end; ++each) {
      if (std::exchange(places_[each->second], place) != kAbsent && !last_wins_)
        throw InputError(
            fmt::format("two columns are called {}; rename one", in_quotes(each->first)));
    }
  }
  if (std::ranges::count(places_, kAbsent) > 0) match_loosely(offered);
  last_offered_.resize(offered.size());
  std::ranges::copy(offered, last_offered_.begin());
  has_matched_ = true;
  return places_;
}

void NameMatcher::match_loosely(std::span<const std::string_view> offered) {
  const std::vector<std::size_t> exact = places_;
  std::vector<std::size_t> owners(offered.size(), kAbsent);
  for (std::size_t i = 0; i < wanted_.size(); ++i) {
    if (exact[i] != kAbsent && !wanted_[i].may_share) owners[exact[i]] = i;
  }
  for (std::size_t place = 0; place < offered.size(); ++place) {
    const bool is_taken = owners[place] != kAbsent;
    for (auto [each, end] = by_key_.equal_range(name_key(offered[place])); each != end; ++each) {
      const std::size_t i = each->second;
      if (exact[i] != kAbsent || (is_taken && !wanted_[i].may_share)) continue;
      const std::size_t other = std::exchange(places_[i], place);
      if (other != kAbsent && (!last_wins_ || offered[other] != offered[place])) {
        throw InputError(fmt::format("two columns could be {}: {} and {}; name one exactly",
                                     in_quotes(wanted_[i].name), in_quotes(offered[other]),
                                     in_quotes(offered[place])));
      }
      if (wanted_[i].may_share) continue;
      if (const std::size_t rival = std::exchange(owners[place], i); rival != kAbsent) {
        throw InputError(fmt::format("the column {} could be {} or {}; name each exactly",
                                     in_quotes(offered[place]), in_quotes(wanted_[rival].name),
                                     in_quotes(wanted_[i].name)));
      }
    }
  }
}

std::vector<std::string> NameMatcher::absent() const {
  std::vector<std::string> names;
  for (std::size_t i = 0; i < places_.size(); ++i) {
    if (places_[i] == kAbsent) names.push_back(wanted_[i].name);
  }
  return names;
}

std::optional<std::size_t> find_name(const std::string& name,
                                     const std::vector<std::string>& offered) {
  const std::size_t place = NameMatcher({{name}}).match(offered).front();
  return place != NameMatcher::kAbsent ? std::optional(place) : std::nullopt;
}

void NameIndex::add(const std::string& name, std::size_t place) {
  if (by_name_.emplace(name, place).second) by_key_.emplace(name_key(name), place);
}

std::optional<std::size_t> NameIndex::find(const std::string& name) const {
  if (const auto exact = by_name_.find(name); exact != by_name_.end()) return exact->second;
  const auto [first, end] = by_key_.equal_range(name_key(name));
  return first != end && std::next(first) == end ? std::optional(first->second) : std::nullopt;
}

}  // namespace easgd
