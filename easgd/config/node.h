#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

namespace easgd::config {

/// Where a value was written.
struct Origin {
  std::string place;   ///< "job.yaml:12" or "--set"
  std::string folder;  ///< Where its relative paths start; empty for the working directory.
};

/// One value of a config. `Options` reads and checks these, and rewrites each scalar that it has
/// read in one canonical form, so that the tree becomes the resolved config.
struct Node {
  enum class Kind { kNull, kScalar, kList, kMap };

  Kind kind = Kind::kNull;
  std::string key;  ///< In the parent; a list's items have their index.
  std::string scalar;
  bool is_literal = false;              ///< The scalar was read as a number or a flag.
  std::optional<std::string> fallback;  ///< What its reader would take in its absence.
  bool is_probe = false;  ///< On a root: a required number is left null, and read as a sample.
  Origin origin;
  Node* parent = nullptr;
  std::vector<std::unique_ptr<Node>> children;  ///< Only the calls below add or remove any.
  std::map<std::string, Node*, std::less<>> by_key;
  std::vector<std::string> known_keys;  ///< Those that a reader has asked this map for, in order.
  std::set<std::string, std::less<>> known;

  Node* find(std::string_view child_key) const;
  /// The child with this key, made as a null if there is none.
  Node& child(std::string_view child_key);
  void remove_children(const std::function<bool(const Node&)>& is_unwanted = {});
  /// "elastic.moving_rate"
  std::string dotted_key() const;
};

/// Moves what `from` says into `into`, whose maps keep their other keys.
void overlay(Node& into, Node& from);

/// Dotted keys and values of every scalar below `node`; with `only_defaults`, of those that stand
/// at their defaults.
std::map<std::string, std::string> flatten(const Node& node, bool only_defaults = false);

/// "KEY was A, and is now B" for each difference between two flattened configs. A key that an
/// earlier release did not have makes none while it stands at its default.
std::vector<std::string> differences(std::map<std::string, std::string> before,
                                     std::map<std::string, std::string> now,
                                     const std::map<std::string, std::string>& defaults);

}  // namespace easgd::config
