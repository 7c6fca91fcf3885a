// How a model's layers are joined. layer_reader.cpp reads each one.
#include "models/layer_config.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <set>

#include "data/ids.h"
#include "data/names.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/variables/placement.h"
#include "models/layer_reader.h"

namespace easgd {
namespace {

using kernels::LossKind;

bool is_name_letter(unsigned char letter) {
  return std::isalnum(letter) != 0 || letter > 127 || letter == '_' || letter == '-' ||
         letter == '.' || letter == '/';
}

/// Of an item of `other_outputs`.
bool is_binary(Options& item) {
  return item.choice("loss", {"binary_cross_entropy", "squared_error"}, "binary_cross_entropy") !=
         "squared_error";
}

std::vector<Options> layers_of(Options& model) {
  constexpr std::size_t kMostLayers = 4096;
  std::vector<Options> layers = model.sections("layers");
  if (layers.size() > kMostLayers) model.fail("layers", "a model has at most 4,096");
  return layers;
}

std::vector<Options> other_outputs(Options& model) {
  return model.has("other_outputs") ? model.sections("other_outputs") : std::vector<Options>();
}

/// Puts the hashed tables' lookups before the server tables'.
void order_lookups(Architecture& made) {
  std::vector<std::size_t> places(made.lookups.size());
  std::vector<Lookup> ordered;
  for (const bool on_servers : {false, true}) {
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (made.lookups[i].is_on_servers != on_servers) continue;
      places[i] = ordered.size();
      ordered.push_back(made.lookups[i]);
    }
  }
  made.lookups = ordered;
  for (LayerSpec& spec : made.specs) {
    if (!spec.ids.empty()) spec.lookup = places[spec.lookup];
  }
}

void find_twins(Architecture& made) {
  std::vector<std::vector<std::pair<std::vector<IdSource>, bool>>> reads(made.lookups.size());
  for (const LayerSpec& spec : made.specs) {
    if (!spec.ids.empty() && !spec.weight)
      reads[spec.lookup].emplace_back(spec.ids, spec.crosses_ids);
  }
  for (std::size_t i = 0; i < reads.size(); ++i) {
    const std::size_t first = std::ranges::find(reads, reads[i]) - reads.begin();
    if (made.lookups[i].is_on_servers && first < i) made.lookups[i].twin = first;
  }
}

/// What layers can name as their inputs.
class Flows {
 public:
  Flows(Options& model, const Shape& sample, Objective& objective) {
    const std::size_t size = objective.sample_size = element_count(sample);
    std::size_t offset = 0;
    std::size_t numbers = model.has("features") ? 0 : size;
    for (Options feature : numbers == 0 ? model.sections("features") : std::vector<Options>()) {
      const std::int64_t length = feature.integer("length", {1, 1 << 24}, 1);
      const bool categorical = feature.flag("categorical", false);
      const bool is_wide = feature.has("wide") && feature.flag("wide", false);
      const std::size_t floats = !categorical ? 0 : is_wide ? kFloatsAWideId : kFloatsAnId;
      const IdSource source{offset, static_cast<std::size_t>(length), floats};
      const std::string name = feature.text("name");
      offset += length * std::max<std::size_t>(floats, 1);
      if (offset > size) feature.fail("", "lies beyond model.input");
      if (feature.has("role")) {
        take_role(feature, name, source, objective);
        continue;
      }
      flows_[name] = {0, {length}, 1, source};
      column_index_.add(name, columns_.size());
      columns_.push_back(name);
      if (categorical) unread_columns_.insert(name);
      if (!categorical) numbers = offset;
    }
    if (numbers == 0) return;
    last_ = Flow{0, offset > 0 ? Shape{static_cast<std::int64_t>(numbers)} : sample,
                 sample.size() == 3 ? sample[2] : 1, IdSource{0, numbers}};
    flows_.try_emplace("input", *last_);  // A column may have either name.
    if (offset > 0) flows_.try_emplace("numeric", *last_);
  }

  std::vector<Flow> inputs_of(Options& layer) {
    const char* key = layer.has("inputs") ? "inputs" : "input";
    if (!layer.has(key)) {
      if (!last_) layer.fail("", "the data has no numeric column; name this layer's `input`");
      unread_layers_.erase(last_name_);
      return {*last_};
    }
    std::vector<Flow> inputs;
    for (std::string name : layer.texts(key)) {
      if (const auto column = flows_.contains(name) ? std::nullopt : column_index_.find(name))
        name = columns_[*column];
      if (!flows_.contains(name)) {
        std::vector<std::string> names;
        for (const auto& entry : flows_) names.push_back(entry.first);
        layer.fail(key, fmt::format(
                            "\"{}\" is neither an earlier layer nor a column; did you mean \"{}\"?",
                            name, nearest(name, names)));
      }
      inputs.push_back(flows_[name]);
      unread_layers_.erase(name);
      unread_columns_.erase(name);
    }
    if (inputs.empty()) layer.fail(key, "is empty; name a layer or a column");
    return inputs;
  }

  /// From here on, a layer that is named as a column hides it.
  void add(const std::string& name, const Flow& flow) {
    last_ = flows_[name] = flow;
    unread_layers_.insert(last_name_ = name);
    layers_.push_back(name);
  }

  /// One of `other_outputs`.
  std::pair<Flow, Objective::Output> other_output(Options& item) {
    const std::string name = item.text("layer");
    if (!flows_.contains(name) || flows_[name].in_sample)
      item.fail("layer", fmt::format("there is no layer {}", in_quotes(name)));
    const std::string label = item.text("label");
    if (!labels_.contains(label)) item.fail("label", "needs data with named columns");
    if (flows_[name].shape != Shape{1})
      item.fail("layer",
                fmt::format("{} must give one number; end it with a dense layer of 1 unit", name));
    unread_layers_.erase(name);
    std::erase(layers_, name);
    return {flows_[name],
            {label, labels_[label], is_binary(item) ? LossKind::kBinary : LossKind::kSquared,
             static_cast<float>(item.number("weight", {0, 1e30}, 1))}};
  }

  /// That of the last layer which is no other output. Nothing else may be left unread.
  Flow output(Options& model) {
    if (layers_.empty()) model.fail("layers", "is empty; end with a dense layer");
    unread_layers_.erase(layers_.back());
    if (!unread_layers_.empty()) {
      model.fail("layers",
                 fmt::format("no layer reads {}; name it among another's `inputs`, or remove it",
                             *unread_layers_.begin()));
    }
    if (!unread_columns_.empty()) {
      model.fail("layers",
                 fmt::format("no embedding reads these categorical columns: {}. Add one, or "
                             "list only the columns to use, in data.numeric and data.categorical",
                             some_in_full({unread_columns_.begin(), unread_columns_.end()})));
    }
    return flows_.at(layers_.back());
  }

 private:
  void take_role(Options& feature, const std::string& name, const IdSource& source,
                 Objective& objective) {
    const std::string role = feature.choice("role", {"id_weights", "label", "weight", "group"});
    if (role == "label") labels_[name] = source.offset;
    if (role == "weight") objective.weight_offset = source.offset;
    if (role == "group") objective.group_offset = source.offset;
    if (role == "group") objective.group_floats = source.floats;
    const auto weighted = flows_.find(name);
    const bool fits = role == "id_weights"
                          ? weighted != flows_.end() && weighted->second.size() == source.count
                          : role != "group" || source.floats > 0;
    if (!fits) feature.fail("role", "does not suit this column");
    if (role == "id_weights") weighted->second.in_sample->weights = source.offset;
  }

  std::map<std::string, Flow> flows_;
  std::map<std::string, std::size_t> labels_;  ///< Their offsets.
  std::vector<std::string> layers_;
  std::optional<Flow> last_;
  std::string last_name_;
  std::vector<std::string> columns_;
  NameIndex column_index_;
  std::set<std::string> unread_layers_;
  std::set<std::string> unread_columns_;
};

void check_output(Options& model, const Architecture& made, const Flow& output) {
  const bool weighted = std::any_of(made.specs.begin(), made.specs.end(),
                                    [](const LayerSpec& s) { return s.weight || !s.ids.empty(); });
  const bool wants_one = made.loss != LossKind::kSoftmax;
  if (weighted && output.shape.size() == 1 && !output.is_flat_image() &&
      (output.size() == 1) == wants_one)
    return;
  model.fail(
      "layers",
      fmt::format("the model's output is {}{}, but it must be {}", format_shape(output.shape),
                  weighted ? "" : " with no weights",
                  wants_one ? "one number under this loss; end with a dense layer of 1 unit"
                            : "one score for each of two or more classes; end with a dense layer "
                              "of that many units, or choose another model.loss"));
}

}  // namespace

Shape read_input(Options& model) {
  Shape shape = model.integers("input", Range::at_least(1));
  double size = 1;
  for (const std::int64_t side : shape) size *= static_cast<double>(side);
  if (shape.empty() || size > 0x1p30)
    model.fail("input", "give the sides of one sample, of at most 2^30 values in all");
  return shape;
}

LossKind read_loss(Options& model) {
  const std::string name =
      model.choice("loss", {"softmax_cross_entropy", "binary_cross_entropy", "squared_error"},
                   "softmax_cross_entropy");
  return name == "squared_error"          ? LossKind::kSquared
         : name == "binary_cross_entropy" ? LossKind::kBinary
                                          : LossKind::kSoftmax;
}

void ask_of_data(Options& model, Options& data) {
  const auto has_exact_ids = [](Options& layer) {
    const auto is_set = [&](const char* key) {
      const config::Node* node = layer.node().find(key);
      return node != nullptr && node->kind != config::Node::Kind::kNull;
    };
    return layer.choice("type", LayerReader::types()).starts_with("embedding") &&
           !is_set("buckets") && !is_set("table");
  };
  if (std::vector<Options> layers = layers_of(model); std::ranges::any_of(layers, has_exact_ids))
    config::assign(data, "id_bits=64");
  std::vector<std::string> labels;
  for (Options& item : other_outputs(model))
    labels.push_back(config::json_text(item.text("label")) +
                     (is_binary(item) ? ": binary" : ": number"));
  if (!labels.empty() || data.node().find("other_labels") != nullptr)
    config::assign(data, "other_labels=" + (labels.empty() ? "null" : "{" + join(labels) + "}"));
}

std::vector<std::string> embedded_columns(Options& model) {
  std::vector<std::string> names;
  for (Options& layer : layers_of(model)) {
    if (!layer.choice("type", LayerReader::types()).starts_with("embedding")) continue;
    const char* key = layer.has("inputs") ? "inputs" : "input";
    for (const std::string& name : layer.has(key) ? layer.texts(key) : std::vector<std::string>())
      names.push_back(name);
  }
  return names;
}

Architecture read_architecture(Options& model, const Shape& sample, VariableRegistry& variables) {
  Architecture made{{{.kind = LayerSpec::Kind::kSample, .output_size = element_count(sample)}},
                    read_loss(model)};
  Flows flows(model, sample, made.objective);
  LayerReader::Owners owners;
  std::set<std::string> names;
  for (Options& layer : layers_of(model)) {
    const std::string type = layer.choice("type", LayerReader::types());
    const std::string name = layer.text("name", fmt::format("{}{}", type, names.size() + 1));
    if (name.empty() || !std::all_of(name.begin(), name.end(), is_name_letter)) {
      layer.fail("name", "write it with letters, digits, and any of _ - . /");
    }
    if (!names.insert(name).second) {
      layer.fail("name", fmt::format("an earlier layer is also called \"{}\"; rename one", name));
    }
    flows.add(name,
              LayerReader(layer, name, flows.inputs_of(layer), made, owners, variables).read(type));
    layer.reject_unknown();
  }
  for (Options& item : other_outputs(model)) {
    const auto [flow, output] = flows.other_output(item);
    if (std::ranges::count(made.outputs, flow.spec) > 0) item.fail("layer", "is an output twice");
    made.outputs.push_back(flow.spec);
    made.objective.others.push_back(output);
  }
  const Flow output = flows.output(model);
  check_output(model, made, output);
  if (std::ranges::count(made.outputs, output.spec) > 0)
    model.fail("other_outputs", "leaves no layer of its own for data.label");
  made.outputs.insert(made.outputs.begin(), output.spec);
  order_lookups(made);
  find_twins(made);
  return made;
}

}  // namespace easgd
