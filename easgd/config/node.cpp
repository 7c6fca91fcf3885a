#include "easgd/config/node.h"

#include <fmt/format.h>

namespace easgd::config {

Node* Node::find(std::string_view child_key) const {
  const auto found = by_key.find(child_key);
  return found != by_key.end() ? found->second : nullptr;
}

void Node::remove_children(const std::function<bool(const Node&)>& is_unwanted) {
  std::erase_if(children, [&](const auto& child) {
    return (!is_unwanted || is_unwanted(*child)) && by_key.erase(child->key) > 0;
  });
}

Node& Node::child(std::string_view child_key) {
  if (Node* found = find(child_key)) return *found;
  Node& made = *children.emplace_back(std::make_unique<Node>());
  made.key = child_key;
  made.origin = origin;
  made.parent = this;
  by_key[made.key] = &made;
  return made;
}

std::string Node::dotted_key() const {
  if (parent == nullptr || parent->parent == nullptr) return key;
  return parent->dotted_key() + "." + key;
}

void overlay(Node& into, Node& from) {
  if (from.kind == Node::Kind::kMap && into.kind == Node::Kind::kMap) {
    for (const auto& child : from.children) overlay(into.child(child->key), *child);
    return;
  }
  Node* const parent = into.parent;
  into = std::move(from);
  into.parent = parent;
  for (const auto& child : into.children) child->parent = &into;
}

std::map<std::string, std::string> flatten(const Node& node, bool only_defaults) {
  std::map<std::string, std::string> values;
  if (node.kind == Node::Kind::kScalar && (!only_defaults || node.fallback == node.scalar)) {
    values[node.dotted_key()] = node.scalar;
  }
  for (const auto& child : node.children) values.merge(flatten(*child, only_defaults));
  return values;
}

std::vector<std::string> differences(std::map<std::string, std::string> before,
                                     std::map<std::string, std::string> now,
                                     const std::map<std::string, std::string>& defaults) {
  before.insert(defaults.begin(), defaults.end());
  for (const auto& entry : before) now.try_emplace(entry.first);
  std::vector<std::string> lines;
  for (const auto& [key, value] : now) {
    const std::string& old = before[key];
    if (old == value) continue;
    // Runs that left it unsaid have stored either, and under auto it follows the device anyway.
    if (key == "train.precision" && std::min(old, value) == "auto" &&
        std::max(old, value) == "fp32")
      continue;
    if (key == "data.category_format" && old.empty() && value == "1") continue;
    lines.push_back(fmt::format("{} was {}, and is now {}", key, old.empty() ? "unset" : old,
                                value.empty() ? "unset" : value));
  }
  return lines;
}

}  // namespace easgd::config
