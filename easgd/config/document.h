#pragma once

#include <string>
#include <vector>

#include "easgd/config/node.h"
#include "easgd/options.h"

namespace easgd::config {

/// Reads a YAML or JSON file and applies `--set KEY=VALUE` assignments. The file's relative paths
/// start at `folder`, or else at its own. Throws InputError.
Options load(const std::string& path, const std::vector<std::string>& assignments = {},
             const std::optional<std::string>& folder = std::nullopt);

/// Applies one `KEY=VALUE`. In a dotted key, a list's item goes by its index or its `name`.
void assign(Options& root, const std::string& assignment, const Origin& origin = {"--set", {}});

/// The values as they stand, with the defaults that have been read so far.
std::string to_yaml(const Node& node);
std::string to_json(const Node& node);
/// A JSON string, or a list of them, as `assign` takes it.
std::string json_text(const std::string& text);
std::string json_texts(const std::vector<std::string>& texts);

}  // namespace easgd::config
