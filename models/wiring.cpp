#include "models/wiring.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>

#include "data/names.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

/// Columns, and layers with weights, in the order in which their values arrive.
using Sources = std::vector<std::string>;

struct Wiring {
  struct Layer {
    Options options;
    Sources sources;
    bool is_embedding;
  };

  std::map<std::string, Layer> weighted;
  std::set<std::string> columns;
};

/// Letter case may change with the files, and no layer has a space in its name.
std::string source_of_column(const std::string& name) { return "column " + name_key(name); }

Wiring read_wiring(Options& model) {
  constexpr std::size_t kMostSources = 1 << 20;
  Wiring made;
  std::map<std::string, Sources> outputs;
  Sources last;
  for (Options& feature :
       model.has("features") ? model.sections("features") : std::vector<Options>()) {
    if (feature.has("role")) continue;
    const std::string source = *made.columns.insert(source_of_column(feature.text("name"))).first;
    outputs[feature.text("name")] = {source};
    if (!feature.flag("categorical", false)) last.push_back(source);
  }
  for (const char* name : {"input", "numeric"}) outputs.try_emplace(name, last);
  std::size_t total = 0;
  for (Options& layer : model.sections("layers")) {
    const std::string name = layer.text("name");
    const std::string type = layer.text("type");
    const char* key = layer.has("inputs") ? "inputs" : "input";
    if (layer.has(key)) {
      last.clear();
      for (const std::string& input : layer.texts(key)) {
        const Sources own =
            outputs.contains(input) ? outputs[input] : Sources{source_of_column(input)};
        if (last.size() < kMostSources) last.insert(last.end(), own.begin(), own.end());
      }
    }
    total += last.size();
    if (total > kMostSources) break;
    if (matches(type, "dense|conv2d|cross|embedding.*|.*norm")) {
      made.weighted.insert({name, {layer, last, type.starts_with("embedding")}});
      last = {name};
    } else if (matches(type,
                       "add|multiply|dot|fm")) {  // The order of their inputs is nothing to them.
      last = {type + " of " + (last.empty() ? "" : std::ranges::min(last))};
    }
    outputs[name] = last;
  }
  return made;
}

}  // namespace

void check_same_wiring(Options earlier, const std::string& place, Options model,
                       const std::set<std::string>& excused) {
  if (!earlier.has("layers") || !earlier.is("type", "layers")) return;
  const Wiring before = read_wiring(earlier);
  for (const auto& [name, layer] : read_wiring(model).weighted) {
    const auto old = before.weighted.find(name);
    if (old == before.weighted.end() || excused.contains(name)) continue;
    const Sources& then = old->second.sources;
    // With more or fewer inputs, a dense layer has another shape, and so starts afresh.
    if (!layer.is_embedding && then.size() != layer.sources.size()) continue;
    const std::set<std::string> known(then.begin(), then.end());
    for (std::size_t i = 0; i < std::min(then.size(), layer.sources.size()); ++i) {
      const std::string& now = layer.sources[i];
      if (now == then[i] || (!known.contains(now) && !before.columns.contains(now))) continue;
      layer.options.fail(
          "", fmt::format("{} reads {} where it read {} in {}, so its weights would be scrambled. "
                          "Restore the order of its inputs, or rename the layer to start it afresh",
                          name, printable(now), printable(then[i]), place));
    }
  }
}

}  // namespace easgd
