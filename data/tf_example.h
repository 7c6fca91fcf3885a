#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace easgd {

/// One feature's values. At most one of the lists has any.
struct Feature {
  std::vector<std::string_view> texts;
  std::vector<float> floats;
  std::vector<std::int64_t> integers;

  std::size_t size() const { return texts.size() + floats.size() + integers.size(); }
  /// As a CSV file would have it.
  std::string text(std::size_t index) const;
};

/// A `tf.Example`, which points into its bytes. Every failure is an InputError, to which the caller
/// adds the place.
class Example {
 public:
  void parse(std::string_view bytes);
  /// In the record's order.
  const std::vector<std::string_view>& names() const { return names_; }
  /// The result lasts until the next call.
  const Feature& feature(std::size_t place);

 private:
  std::vector<std::string_view> names_;
  std::vector<std::string_view> values_;
  Feature found_;
};

}  // namespace easgd
