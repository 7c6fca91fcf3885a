#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "easgd/options.h"

namespace easgd {

/// A model learns (label - mean) / deviation.
struct LabelScale {
  double mean = 0;
  double deviation = 1;

  /// Reads `normalize_label`.
  static LabelScale read(Options& data);
  double restore(double scaled) const { return scaled * deviation + mean; }
};

/// Turns what a file says of a sample into the label that a model takes. Every failure is an
/// InputError, to which the caller adds the place.
class Labels {
 public:
  enum class Kind {
    kClasses,
    kNumbers,  ///< A label then holds the bits of a float.
    kUnread,
  };

  /// Reads `class_names`, `label_map` and `normalize_label`.
  explicit Labels(Options& data);

  /// What a label's text stands for.
  std::string name_of(std::string_view text) const;
  std::int32_t of_text(std::string_view text) const;
  std::int32_t of_number(double value) const;
  /// Throws as `of_text` would, or before the classes are known as `name_of`.
  void check(std::string_view text) const;
  /// The class of a name, also if it is the same number in another spelling.
  std::optional<std::int32_t> find(const std::string& name) const;
  const LabelScale& scale() const { return scale_; }

  Kind kind = Kind::kClasses;

 private:
  std::vector<std::string> names_;
  std::map<std::string, std::int32_t, std::less<>> classes_;
  std::map<std::string, std::string, std::less<>> renamed_;
  std::map<double, std::int32_t> by_value_;  ///< Empty unless all are different numbers.
  bool takes_class_numbers_ = true;
  LabelScale scale_;
};

/// By value if all are numbers, and otherwise by their bytes, as PyTorch and Keras order folders.
/// With `merges_spellings`, labels such as 2.50 and 2.5e+00 are one class.
std::vector<std::string> in_class_order(const std::set<std::string>& names,
                                        bool merges_spellings = false);

}  // namespace easgd
