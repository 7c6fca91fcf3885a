#pragma once

#include <cstdint>
#include <limits>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace easgd {

namespace config {
struct Node;
}

/// The values that a number may take. Infinity and NaN never pass.
struct Range {
  double low = -std::numeric_limits<double>::infinity();
  double high = std::numeric_limits<double>::infinity();
  bool low_open = false;
  bool high_open = false;

  static Range at_least(double low) { return {.low = low}; }
  static Range above(double low) { return {.low = low, .low_open = true}; }
  /// [0, 1)
  static Range fraction() { return {.low = 0, .high = 1, .high_open = true}; }
};

/// A view of one section of a config.
///
/// Reading a key makes it known and records its value, default included, in the resolved config.
/// Keys that nobody read are errors. A key without a fallback is required, and one set to null is
/// absent. Every failure is an InputError that gives the file, the line and the key.
class Options {
 public:
  /// Reads YAML or JSON text. `source` stands for the file in messages.
  static Options parse(std::string_view text, const std::string& source = "<text>");

  bool has(std::string_view key);
  /// Whether the key holds exactly this word, such as `auto`.
  bool is(std::string_view key, std::string_view word);

  /// Whether the key holds a map.
  bool has_section(std::string_view key);

  double number(std::string_view key, Range range, std::optional<double> fallback = {});
  std::int64_t integer(std::string_view key, Range range,
                       std::optional<std::int64_t> fallback = {});
  bool flag(std::string_view key, bool fallback);
  std::string text(std::string_view key, const std::optional<std::string>& fallback = {});
  /// One of `choices`, in any letter case. Returns it as spelt there.
  std::string choice(std::string_view key, const std::vector<std::string>& choices,
                     const std::optional<std::string>& fallback = {});
  /// Absolute. A relative path starts at the folder of the file that holds it.
  std::string path(std::string_view key, const std::optional<std::string>& fallback = {});

  /// A list; a single value counts as a list of one.
  std::vector<double> numbers(std::string_view key, Range range);
  std::vector<std::int64_t> integers(std::string_view key, Range range);
  std::vector<std::string> texts(std::string_view key);
  std::vector<std::string> paths(std::string_view key);

  /// Empty if the key is absent.
  Options section(std::string_view key);
  Options required_section(std::string_view key);
  std::vector<Options> sections(std::string_view key);
  std::vector<std::string> keys() const;

  /// Throws an InputError about a key, or about this section if the key is empty.
  [[noreturn]] void fail(std::string_view key, const std::string& problem) const;
  /// Fails on the first unread key here or in a section that was opened from here.
  void reject_unknown() const;

  /// Internal.
  Options(std::shared_ptr<config::Node> root, config::Node& node);
  /// Internal.
  config::Node& node() const { return *node_; }

 private:
  std::shared_ptr<config::Node> root_;
  config::Node* node_;
};

}  // namespace easgd
