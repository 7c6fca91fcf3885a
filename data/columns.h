#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "data/ids.h"
#include "data/names.h"
#include "easgd/options.h"

namespace easgd {

struct Column {
  enum class Role {
    kInput,
    kBucketized,  ///< A number that becomes the id of its bucket.
    kIdWeights,
    // The rest are read only with the label.
    kBinaryLabel,
    kNumberLabel,
    kWeight,
    kGroup,
  };

  std::string name;
  bool categorical = false;  ///< Its values are read as text.
  std::size_t length = 1;    ///< Above 1, it holds a list of at most this many values.
  bool log = false;
  std::size_t offset = 0;  ///< In a sample.
  Role role = Role::kInput;
  std::vector<double> boundaries;  ///< Of the buckets.
  std::string weighted;            ///< The column whose ids it weighs.
  /// What becomes of a list that is too long.
  enum class Overflow { kError, kKeepFirst, kKeepLast } overflow = Overflow::kError;

  bool holds_ids() const { return categorical || role == Role::kBucketized; }
  bool goes_with_label() const { return role >= Role::kBinaryLabel; }
  /// Of a list of so many values, the first that is kept and the one after the last.
  std::pair<std::size_t, std::size_t> kept_of(std::size_t count) const {
    if (count <= length || overflow == Overflow::kError) return {0, count};
    return overflow == Overflow::kKeepLast ? std::pair(count - length, count)
                                           : std::pair(std::size_t{0}, length);
  }
};

/// How a record of named columns becomes a sample: the numeric columns, with NaN for a missing
/// value, then the categorical ones as ids, and then those with other roles. Every failure is an
/// InputError, to which the caller adds the place.
class Columns {
 public:
  /// Reads the keys that name columns, and those on how to read their values. If no input
  /// is listed and they `may_be_found`, names are checked only when it is made again with those.
  explicit Columns(Options& data, bool may_be_found = false);

  const std::vector<Column>& all() const { return columns_; }
  std::size_t sample_size() const { return sample_size_; }
  std::size_t numbers() const { return numbers_; }
  /// For `model.features`.
  std::string features_json() const;

  /// Those to look for in a file, in the order of `all`.
  std::vector<NameMatcher::Wanted> wanted(bool with_label) const;
  /// Those that hold weights or other labels, which must not be taken for inputs.
  const std::vector<std::string>& set_aside() const { return set_aside_; }
  /// Those that `lists` names, with their lengths.
  const std::vector<std::pair<std::string, std::size_t>>& lists() const { return lists_; }
  const std::string& separator() const { return separator_; }
  bool is_missing(std::string_view text) const;
  /// Whether `missing` may name a number, such as -999.
  bool has_own_missing() const { return missing_.has_value(); }
  /// Makes every value missing.
  void clear(float* sample) const;
  void put_number(const Column& column, std::size_t index, double value, float* sample) const;
  void put_category(const Column& column, std::size_t index, std::string_view text,
                    float* sample) const;
  /// As `put_category` with its digits.
  void put_whole_category(const Column& column, std::size_t index, std::int64_t number,
                          float* sample) const;
  /// Either of those for a text that is not missing, with numbers as programs write them.
  void put_text(const Column& column, std::size_t index, std::string_view text,
                float* sample) const;

  /// Calls visit(index, text) for each value in a cell that is kept and not missing.
  template <class Visit>
  void each_value(const Column& column, std::string_view cell, const Visit& visit) const {
    const bool is_cut = column.overflow != Column::Overflow::kError;
    const auto next = [&](std::string_view& rest) {
      const std::size_t end =
          column.length > 1 || is_cut ? rest.find(separator_) : std::string_view::npos;
      const std::string_view value = rest.substr(0, end);
      rest.remove_prefix(end == std::string_view::npos ? rest.size() : end + separator_.size());
      return value;
    };
    std::size_t count = is_cut ? 0 : SIZE_MAX;
    for (std::string_view rest = cell; is_cut && !rest.empty(); next(rest)) ++count;
    const auto [first, end] = column.kept_of(count);
    for (std::size_t index = 0; index < end && !cell.empty(); ++index) {
      const std::string_view value = without_spaces(next(cell));
      if (index >= first && !is_missing(value)) visit(index - first, value);
    }
  }

  /// By the default of `missing`.
  static bool is_usually_missing(std::string_view text);

 private:
  Column& named(Options& options, std::string_view key, const std::string& name);
  void read_lists(Options& data, bool waits);
  void read_roles(Options& data, bool waits);
  void check_labels(Options& data) const;

  std::vector<Column> columns_;
  NameIndex inputs_;
  std::vector<std::string> set_aside_;
  bool has_category_format_1_ = true;
  std::size_t id_floats_ = kFloatsAnId;
  std::vector<float> missing_sample_;
  std::vector<std::pair<std::string, std::size_t>> lists_;
  std::size_t sample_size_ = 0;
  std::size_t numbers_ = 0;
  std::string separator_ = "|";
  std::optional<std::vector<std::string>> missing_;
};

}  // namespace easgd
