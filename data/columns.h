#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "data/ids.h"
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

  bool holds_ids() const { return categorical || role == Role::kBucketized; }
  bool goes_with_label() const { return role >= Role::kBinaryLabel; }
};

/// How a record of named columns becomes a sample: the numeric columns, with NaN for a missing
/// value, then the categorical ones as ids, and then those with other roles. Every failure is an
/// InputError, to which the caller adds the place.
class Columns {
 public:
  /// Reads the keys that name columns, and `id_bits`, `list_separator` and `missing`. If no input
  /// is listed and they `may_be_found`, names are checked only when it is made again with those.
  explicit Columns(Options& data, bool may_be_found = false);

  const std::vector<Column>& all() const { return columns_; }
  std::size_t sample_size() const { return sample_size_; }
  std::size_t numbers() const { return numbers_; }
  /// For `model.features`.
  std::string features_json() const;

  bool is_list(std::string_view name) const { return list_keys_.contains(key_of(name)); }
  /// Whether it holds weights or another label, which must not be taken for an input.
  bool is_set_aside(std::string_view name) const { return aside_keys_.contains(key_of(name)); }
  bool is_missing(std::string_view text) const;
  /// Makes every value missing.
  void clear(float* sample) const;
  void put_number(const Column& column, std::size_t index, double value, float* sample) const;
  void put_category(const Column& column, std::size_t index, std::string_view text,
                    float* sample) const;

  /// Calls visit(index, text) for each value in a cell that is not missing.
  template <class Visit>
  void each_value(const Column& column, std::string_view cell, const Visit& visit) const {
    for (std::size_t index = 0; !cell.empty(); ++index) {
      const std::size_t end = column.length > 1 ? cell.find(separator_) : std::string_view::npos;
      const std::string_view value = without_spaces(cell.substr(0, end));
      if (!is_missing(value)) visit(index, value);
      cell.remove_prefix(end == std::string_view::npos ? cell.size() : end + separator_.size());
    }
  }

  /// By the default of `missing`.
  static bool is_usually_missing(std::string_view text);
  static std::string_view without_spaces(std::string_view text);
  /// Names that differ only in letter case, or in spaces, dashes and underscores, have one key.
  static std::string key_of(std::string_view name);

 private:
  Column& named(Options& options, std::string_view key, const std::string& name);
  void read_roles(Options& data, bool waits);
  void check_labels(Options& data) const;

  std::vector<Column> columns_;
  std::set<std::string> aside_keys_;
  std::size_t id_floats_ = kFloatsAnId;
  std::vector<float> missing_sample_;
  std::set<std::string> list_keys_;
  std::size_t sample_size_ = 0;
  std::size_t numbers_ = 0;
  std::string separator_ = "|";
  std::optional<std::vector<std::string>> missing_;
};

}  // namespace easgd
