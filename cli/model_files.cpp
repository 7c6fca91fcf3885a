#include "cli/model_files.h"

#include <algorithm>
#include <filesystem>

#include "easgd/base/object_store.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"

namespace easgd::cli {

void adopt_preprocessing(const SavedModel& model, Options& data) {
  const Options saved = model.preprocessing();
  for (const std::string& key : Data::preprocessing_keys()) {
    const config::Node* value = saved.node().find(key);
    const config::Node* own = data.node().find(key);
    // These say where a file has things, which may differ from the training files.
    const bool is_layout = key == "columns" || key == "label" || key == "image" || key == "missing";
    if ((is_layout || key == "long_lists") && own != nullptr) continue;
    if ((key == "weight" || key == "group") && own != nullptr &&
        own->kind != config::Node::Kind::kNull) {
      if (value != nullptr) continue;
      data.fail(
          key, "the model was trained without it, so its samples have no place for one; remove it");
    }
    if (value != nullptr) {
      config::assign(data, key + "=" + config::to_json(*value));
    } else if (key == "normalize") {
      config::assign(data, "normalize=none");
    } else if (key == "normalize_label" && model.class_names().empty()) {
      config::assign(data, "normalize_label=none");
    } else if (key == "category_format" && saved.node().find("categorical") != nullptr) {
      config::assign(data, "category_format=1");
    } else if (own != nullptr) {
      config::assign(data, key + "=null");
    }
  }
}

VariableRegistry tensors_of(const std::string& path) {
  const auto file = open_safetensors(path);
  VariableRegistry tensors;
  const std::vector<std::string> extras = extra_names(read_metadata(path));
  for (const std::string& name : file->names()) {
    if (std::ranges::count(extras, name) == 0)
      tensors.get_variable(name, file->describe(name).shape);
  }
  return tensors;
}

void refuse_overwriting(const std::string& output, const std::vector<std::string>& inputs) {
  for (const std::string& input : inputs) {
    std::error_code absent;
    if (is_url(output) ? is_url(input) && checked_url(output) == checked_url(input)
                       : std::filesystem::equivalent(output, input, absent))
      throw InputError("-o " + output + " would replace an input; name another file");
  }
}

}  // namespace easgd::cli
