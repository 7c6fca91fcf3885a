#include "easgd/config/node.h"

namespace easgd::config {

Node* Node::find(std::string_view child_key) const {
  for (const auto& candidate : children) {
    if (candidate->key == child_key) return candidate.get();
  }
  return nullptr;
}

Node& Node::child(std::string_view child_key) {
  if (Node* found = find(child_key)) return *found;
  Node& made = *children.emplace_back(std::make_unique<Node>());
  made.key = child_key;
  made.origin = origin;
  made.parent = this;
  return made;
}

std::string Node::dotted_key() const {
  if (parent == nullptr || parent->parent == nullptr) return key;
  return parent->dotted_key() + "." + key;
}

std::map<std::string, std::string> flatten(const Node& node, bool only_defaults) {
  std::map<std::string, std::string> values;
  if (node.kind == Node::Kind::kScalar && (!only_defaults || node.fallback == node.scalar)) {
    values[node.dotted_key()] = node.scalar;
  }
  for (const auto& child : node.children) values.merge(flatten(*child, only_defaults));
  return values;
}

}  // namespace easgd::config
