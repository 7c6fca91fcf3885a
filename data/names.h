#pragma once

// The one rule for finding a column by its name, in every file, request and config. A name that is
// spelt exactly so comes first. Failing that, letter case, spaces, dashes and underscores do not
// matter, nor does the `#` that NumPy puts before a header.

#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

namespace easgd {

std::string_view without_spaces(std::string_view text);
/// Names that match have the same.
std::string name_key(std::string_view name);

/// Finds wanted names among those that a file or a record offers, in time linear in both.
class NameMatcher {
 public:
  static constexpr std::size_t kAbsent = -1;

  struct Wanted {
    std::string name;
    bool may_share = false;  ///< Its column may be another wanted name's too.
  };

  /// With `last_wins`, a name may be offered twice, as in JSON and in Protocol Buffers.
  explicit NameMatcher(std::vector<Wanted> wanted, bool last_wins = false);
  NameMatcher(NameMatcher&&) = default;

  const std::vector<Wanted>& wanted() const { return wanted_; }
  /// Each wanted name's place among the offered, until the next call. Throws InputError where that
  /// is in doubt.
  const std::vector<std::size_t>& match(std::span<const std::string_view> offered);
  const std::vector<std::size_t>& match(const std::vector<std::string>& offered);
  /// Those that the last match did not find.
  std::vector<std::string> absent() const;

 private:
  void match_loosely(std::span<const std::string_view> offered);

  std::vector<Wanted> wanted_;
  bool last_wins_;
  std::unordered_multimap<std::string_view, std::size_t> by_name_;
  std::unordered_multimap<std::string, std::size_t> by_key_;
  std::vector<std::size_t> places_;
  std::vector<std::string> last_offered_;  ///< Most records are like the one before.
  bool has_matched_ = false;
};

/// Throws as `match` does.
std::optional<std::size_t> find_name(const std::string& name,
                                     const std::vector<std::string>& offered);

/// Finds many names, one at a time, among the same ones.
class NameIndex {
 public:
  void add(const std::string& name, std::size_t place);
  /// Nothing, too, if several match and none exactly.
  std::optional<std::size_t> find(const std::string& name) const;

 private:
  std::unordered_map<std::string, std::size_t> by_name_;
  std::unordered_multimap<std::string, std::size_t> by_key_;
};

}  // namespace easgd
