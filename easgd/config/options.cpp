#include "easgd/options.h"

#include <fmt/format.h>

#include <algorithm>
#include <charconv>
#include <cmath>

#include "easgd/base/file.h"
#include "easgd/base/text.h"
#include "easgd/config/node.h"
#include "easgd/error.h"

namespace easgd {
namespace {

using config::Node;
using Kind = Node::Kind;

[[noreturn]] void fail_at(const Node& node, const std::string& problem) {
  const std::string key = node.dotted_key();
  throw InputError(
      fmt::format("{}: {}{}", node.origin.place, key.empty() ? "" : key + ": ", problem));
}

[[noreturn]] void fail_expecting(const Node& node, const std::string& expected) {
  const std::string found = node.kind == Kind::kScalar ? "\"" + node.scalar + "\""
                            : node.kind == Kind::kList ? "a list"
                            : node.kind == Kind::kMap  ? "a map"
                                                       : "nothing";
  fail_at(node, fmt::format("expected {}, but found {}", expected, found));
}

bool is_known(const Node& map, std::string_view key) { return map.known.contains(key); }

/// Makes the key known, and returns its value unless that is absent or null.
Node* lookup(Node& map, std::string_view key) {
  if (!is_known(map, key)) map.known.insert(map.known_keys.emplace_back(key));
  Node* found = map.find(key);
  return found != nullptr && found->kind != Kind::kNull ? found : nullptr;
}

Node& require(Node& map, std::string_view key, const std::string& expected) {
  if (Node* found = lookup(map, key)) return *found;
  // A required key is most often missing because it is misspelt.
  for (const auto& child : map.children) {
    if (!is_known(map, child->key) && edit_distance(child->key, key) <= (key.size() > 5 ? 2 : 1)) {
      fail_at(*child, fmt::format("unknown key; did you mean \"{}\"?", key));
    }
  }
  fail_at(map.child(key), "is missing; set it to " + expected);
}

Node& value_of(Node& map, std::string_view key, const std::optional<std::string>& fallback,
               const std::string& expected) {
  if (fallback && lookup(map, key) == nullptr) {
    Node& made = map.child(key);
    made.kind = Kind::kScalar;
    made.scalar = *fallback;
  }
  Node& node = require(map, key, expected);
  if (node.kind != Kind::kScalar) fail_expecting(node, expected);
  node.fallback = fallback;
  return node;
}

template <class T>
std::optional<std::string> as_text(const std::optional<T>& value) {
  return value ? std::optional(fmt::format("{}", *value)) : std::nullopt;
}

std::string describe(const char* noun, const Range& range) {
  if (std::isinf(range.low) && std::isinf(range.high)) return noun;
  if (std::isinf(range.high)) {
    return fmt::format("{} {} {}", noun, range.low_open ? "above" : "of at least", range.low);
  }
  return fmt::format("{} in {}{}, {}{}", noun, range.low_open ? '(' : '[', range.low, range.high,
                     range.high_open ? ')' : ']');
}

std::optional<double> number_in(const Node& node, const Range& range) {
  if (node.kind != Kind::kScalar) return std::nullopt;
  std::string digits = trimmed(node.scalar);
  std::erase(digits, '_');
  if (digits.starts_with('+')) digits.erase(0, 1);
  double value = 0;
  const char* end = digits.data() + digits.size();
  const auto parsed = std::from_chars(digits.data(), end, value);
  const bool good = parsed.ec == std::errc() && parsed.ptr == end && std::isfinite(value) &&
                    (range.low_open ? value > range.low : value >= range.low) &&
                    (range.high_open ? value < range.high : value <= range.high);
  return good ? std::optional(value) : std::nullopt;
}

template <class T>
T resolve_to(Node& node, T value) {
  node.scalar = fmt::format("{}", value);
  node.is_literal = true;
  return value;
}

std::string read_path(Node& node) {
  if (node.kind != Kind::kScalar || node.scalar.empty()) fail_expecting(node, "a path");
  try {
    return node.scalar = absolute_path(node.scalar, node.origin.folder);
  } catch (const InputError& failure) {
    fail_at(node, failure.what());
  }
}

double read_number(Node& node, const Range& range) {
  const auto value = number_in(node, range);
  if (!value) fail_expecting(node, describe("a number", range));
  return resolve_to(node, *value);
}

std::int64_t read_integer(Node& node, const Range& range) {
  const auto value = number_in(node, range);
  if (value) {
    // Digits alone are read exactly, beyond what a double holds.
    if (const auto exact = parse_integer(node.scalar)) return resolve_to(node, *exact);
  }
  if (!value || *value != std::floor(*value) || std::abs(*value) > 0x1p53) {
    fail_expecting(node, describe("a whole number", range));
  }
  return resolve_to(node, static_cast<std::int64_t>(*value));
}

std::vector<Node*> items_of(Node& node) {
  if (node.kind != Kind::kList) return {&node};
  std::vector<Node*> items;
  for (const auto& child : node.children) items.push_back(child.get());
  return items;
}

/// The dotted key under which some section knows `key`, for a key put in the wrong section.
std::optional<std::string> home_of(const Node& node, const std::string& key) {
  if (is_known(node, key)) return node.parent == nullptr ? key : node.dotted_key() + "." + key;
  if (node.kind != Kind::kMap) return std::nullopt;
  for (const auto& child : node.children) {
    if (auto home = home_of(*child, key)) return home;
  }
  return std::nullopt;
}

void reject_unknown_below(const Node& root, const Node& node) {
  if (node.kind == Kind::kMap && node.known_keys.empty()) return;  // Nobody has opened it.
  for (const auto& child : node.children) {
    if (node.kind == Kind::kMap && !is_known(node, child->key)) {
      const bool in_list = node.parent != nullptr && node.parent->kind == Kind::kList;
      const auto home = in_list ? std::nullopt : home_of(root, child->key);
      fail_at(*child, fmt::format("unknown key; did you mean \"{}\"? Known here: {}",
                                  home.value_or(nearest(child->key, node.known_keys)),
                                  join(node.known_keys)));
    }
    reject_unknown_below(root, *child);
  }
}

}  // namespace

Options::Options(std::shared_ptr<Node> root, Node& node) : root_(std::move(root)), node_(&node) {}

bool Options::has(std::string_view key) { return lookup(*node_, key) != nullptr; }

bool Options::is(std::string_view key, std::string_view word) {
  Node* found = lookup(*node_, key);
  if (found == nullptr || found->kind != Kind::kScalar || lower_case(found->scalar) != word) {
    return false;
  }
  found->scalar = word;
  return true;
}

bool Options::has_section(std::string_view key) {
  return has(key) && node_->find(key)->kind == Kind::kMap;
}

double Options::number(std::string_view key, Range range, std::optional<double> fallback) {
  if (root_->is_probe && !fallback) {
    node_->child(key);
    return std::clamp(0.5, range.low, range.high);
  }
  return read_number(value_of(*node_, key, as_text(fallback), describe("a number", range)), range);
}

std::int64_t Options::integer(std::string_view key, Range range,
                              std::optional<std::int64_t> fallback) {
  return read_integer(value_of(*node_, key, as_text(fallback), describe("a whole number", range)),
                      range);
}

bool Options::flag(std::string_view key, bool fallback) {
  Node& node = value_of(*node_, key, fallback ? "true" : "false", "true or false");
  const std::string word = lower_case(node.scalar);
  if (word == "true" || word == "yes" || word == "on") return resolve_to(node, true);
  if (word == "false" || word == "no" || word == "off") return resolve_to(node, false);
  fail_expecting(node, "true or false");
}

std::string Options::text(std::string_view key, const std::optional<std::string>& fallback) {
  return value_of(*node_, key, fallback, "a word").scalar;
}

std::string Options::choice(std::string_view key, const std::vector<std::string>& choices,
                            const std::optional<std::string>& fallback) {
  const std::string expected = choices.size() == 1 ? choices[0] : "one of " + join(choices);
  Node& node = value_of(*node_, key, fallback, expected);
  for (const std::string& candidate : choices) {
    if (lower_case(candidate) == lower_case(trimmed(node.scalar))) return node.scalar = candidate;
  }
  fail_expecting(node, expected);
}

std::string Options::path(std::string_view key, const std::optional<std::string>& fallback) {
  return read_path(value_of(*node_, key, fallback, "a path"));
}

std::vector<std::string> Options::paths(std::string_view key) {
  std::vector<std::string> values;
  for (Node* item : items_of(require(*node_, key, "a list of paths")))
    values.push_back(read_path(*item));
  return values;
}

std::vector<double> Options::numbers(std::string_view key, Range range) {
  std::vector<double> values;
  for (Node* item : items_of(require(*node_, key, "a number or a list of them"))) {
    values.push_back(read_number(*item, range));
  }
  return values;
}

std::vector<std::int64_t> Options::integers(std::string_view key, Range range) {
  std::vector<std::int64_t> values;
  for (Node* item : items_of(require(*node_, key, "a whole number or a list of them"))) {
    values.push_back(read_integer(*item, range));
  }
  return values;
}

std::vector<std::string> Options::texts(std::string_view key) {
  std::vector<std::string> values;
  for (const Node* item : items_of(require(*node_, key, "a list"))) {
    if (item->kind != Kind::kScalar) fail_expecting(*item, "a word");
    values.push_back(item->scalar);
  }
  return values;
}

Options Options::section(std::string_view key) {
  if (!has(key)) node_->child(key).kind = Kind::kMap;
  return required_section(key);
}

Options Options::required_section(std::string_view key) {
  const std::string expected = "a map of keys and values";
  Node& node = require(*node_, key, expected);
  if (node.kind != Kind::kMap) fail_expecting(node, expected);
  return {root_, node};
}

std::vector<Options> Options::sections(std::string_view key) {
  Node& list = require(*node_, key, "a list of maps");
  if (list.kind != Kind::kList) fail_expecting(list, "a list, each item starting with `- `");
  std::vector<Options> items;
  for (Node* item : items_of(list)) {
    if (item->kind != Kind::kMap) fail_expecting(*item, "a map of keys and values");
    items.emplace_back(root_, *item);
  }
  return items;
}

std::vector<std::string> Options::keys() const {
  std::vector<std::string> keys;
  for (const auto& child : node_->children) keys.push_back(child->key);
  return keys;
}

void Options::fail(std::string_view key, const std::string& problem) const {
  fail_at(key.empty() ? *node_ : node_->child(key), problem);
}

void Options::reject_unknown() const { reject_unknown_below(*root_, *node_); }

}  // namespace easgd
