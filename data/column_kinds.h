#pragma once

#include <set>

#include "data/records.h"

namespace easgd {

/// How many rows tell the kinds of a file's columns, or its decimal mark.
inline constexpr std::size_t kRowsToLearnFrom = 10000;

/// What the first rows show of a column of text.
class ValueCensus {
 public:
  void add(std::string_view text);
  /// A few words among numbers are taken for mistakes, so that they are reported and do not turn a
  /// quantity into categories. `is_embedded` if the model reads it as ids.
  bool is_categorical(bool is_embedded, const Reading& reading) const;

 private:
  std::size_t numbers_ = 0;
  std::size_t shown_numbers_ = 0;  ///< Such as $5.
  std::size_t words_ = 0;
  std::size_t padded_ = 0;
  std::set<std::string> some_words_;
};

/// Which of a file's columns some names pick out.
std::vector<bool> picked_by(const std::vector<std::string>& names,
                            const std::vector<std::string>& columns);

/// The place of each wanted column among a file's own and then its path's, from which it drops
/// those that the file has too. Throws InputError.
std::vector<std::size_t> find_columns(const std::string& path,
                                      std::vector<NameMatcher::Wanted> wanted,
                                      std::vector<std::string> names,
                                      std::vector<Partition>& partitions);

/// Writes `numeric` and `categorical`. Throws InputError if both are empty.
void assign_kinds(Options& data, const std::string& path, const std::vector<std::string>& numeric,
                  const std::vector<std::string>& categorical);

}  // namespace easgd
