#include "easgd/config/document.h"

#include <fmt/format.h>
#include <yaml-cpp/yaml.h>

#include <algorithm>
#include <filesystem>
#include <utility>

#include "easgd/base/file.h"
#include "easgd/base/text.h"
#include "easgd/config/node.h"
#include "easgd/config/yaml_import.h"
#include "easgd/error.h"

namespace easgd {
namespace config {
namespace {

using Kind = Node::Kind;

Options parse_document(std::string_view text, const Origin& file) {
  auto root = std::make_shared<Node>();
  import_yaml(text, file, true, *root);
  if (root->kind == Kind::kNull) root->kind = Kind::kMap;
  if (root->kind != Kind::kMap) {
    throw InputError(file.place +
                     ": a config is a map of `key: value` lines; is it the right file?");
  }
  Node& node = *root;
  return {std::move(root), node};
}

Node& list_item(Node& list, const std::string& word, const std::string& blamed) {
  if (Node* by_index = list.find(word)) return *by_index;
  for (const auto& item : list.children) {
    const Node* name = item->find("name");
    if (name != nullptr && name->scalar == word) return *item;
  }
  throw InputError(fmt::format("{}: {} has no item \"{}\"; give a name, or an index below {}",
                               blamed, list.dotted_key(), word, list.children.size()));
}

/// `configs/NAME` also names one that was installed with this program.
std::optional<std::string> shipped_config(const std::string& path) {
  std::error_code absent;
  auto shipped =
      std::filesystem::read_symlink("/proc/self/exe", absent).parent_path().parent_path() /
      "share/easgd" / path;
  if (!path.starts_with("configs/") || !file_exists(shipped)) return std::nullopt;
  return shipped;
}

bool is_blank(const Node& node) {
  return node.kind == Kind::kNull ||
         (node.kind == Kind::kMap && std::all_of(node.children.begin(), node.children.end(),
                                                 [](const auto& c) { return is_blank(*c); }));
}

void emit(const Node& node, YAML::Emitter& out, bool json) {
  if (node.kind == Kind::kNull) out << YAML::Null;
  if (node.kind == Kind::kScalar) {
    if ((json || is_a_scripts(node)) && !node.is_literal) out << YAML::DoubleQuoted;
    out << node.scalar;
  }
  if (node.kind != Kind::kList && node.kind != Kind::kMap) return;
  const bool map = node.kind == Kind::kMap;
  const bool short_list = !map && (node.children.empty() || node.children[0]->kind != Kind::kMap);
  const bool list_item = node.parent != nullptr && node.parent->kind == Kind::kList;
  if (json || short_list || list_item) out << YAML::Flow;
  out << (map ? YAML::BeginMap : YAML::BeginSeq);
  for (const auto& child : node.children) {
    if (map && is_blank(*child)) continue;
    if (map)
      out << YAML::Key << (json ? YAML::DoubleQuoted : YAML::Auto) << child->key << YAML::Value;
    emit(*child, out, json);
  }
  out << (map ? YAML::EndMap : YAML::EndSeq);
}

}  // namespace

Options load(const std::string& path, const std::vector<std::string>& assignments,
             const std::optional<std::string>& folder) {
  const std::string found = file_exists(path) ? path : shipped_config(path).value_or(path);
  const std::string file = folder ? absolute_path(*folder) + "/" : absolute_path(found);
  Options root = parse_document(read_file(found, kMaxConfigBytes),
                                {found, file.substr(0, file.rfind('/') + 1)});
  for (const std::string& assignment : assignments) assign(root, assignment);
  return root;
}

void assign(Options& root, const std::string& assignment, const Origin& origin) {
  const std::string blamed =
      origin.place + (origin.place.starts_with("--") ? " " : ": ") + assignment;
  const std::size_t equals = assignment.find('=');
  const std::vector<std::string> words = split(trimmed(assignment.substr(0, equals)), '.');
  if (equals == std::string::npos || std::count(words.begin(), words.end(), "") > 0) {
    throw InputError(fmt::format("{}: write KEY=VALUE, such as train.epochs=3", blamed));
  }
  if (words.size() > kMaxConfigDepth)
    throw InputError(origin.place + ": the key has too many parts");
  Node* node = &root.node();
  for (const std::string& word : words) {
    if (node->kind == Kind::kScalar) {
      throw InputError(fmt::format("{}: {} is a single value and has no key \"{}\"", blamed,
                                   node->dotted_key(), word));
    }
    if (node->kind == Kind::kList) {
      node = &list_item(*node, word, blamed);
      continue;
    }
    node->kind = Kind::kMap;
    node = &node->child(word);
    if (node->kind == Kind::kNull) node->origin = origin;
  }
  // Only lists, maps, quotes and null are YAML here, so that a path may hold " #" or ": ".
  const std::string value = trimmed(assignment.substr(equals + 1));
  if (value == "null" && node->kind == Kind::kScalar && node->parent->kind == Kind::kMap) {
    // Gone altogether, since whatever read it may have been replaced too.
    node->parent->remove_children([&](const Node& child) { return &child == node; });
  } else if (value.empty() || value == "null" || value.find_first_of("[{'\"") == 0) {
    import_yaml(value, origin, false, *node);
  } else {
    node->remove_children();
    node->kind = Kind::kScalar;
    node->scalar = value;
    node->origin = origin;
    type_unquoted(*node);
  }
}

std::string to_yaml(const Node& node) {
  YAML::Emitter out;
  emit(node, out, false);
  return std::string(out.c_str()) + "\n";
}

std::string json_text(const std::string& text) {
  return to_json({.kind = Kind::kScalar, .scalar = text});
}

std::string json_texts(const std::vector<std::string>& texts) {
  std::vector<std::string> items;
  for (const std::string& text : texts) items.push_back(json_text(text));
  return "[" + join(items) + "]";
}

std::string to_json(const Node& node) {
  YAML::Emitter out;
  out.SetOutputCharset(YAML::EscapeAsJson);
  out.SetNullFormat(YAML::LowerNull);
  emit(node, out, true);
  return out.c_str();
}

}  // namespace config

Options Options::parse(std::string_view text, const std::string& source) {
  return config::parse_document(text, {source, {}});
}

}  // namespace easgd
