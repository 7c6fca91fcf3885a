#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "cli/model_files.h"
#include "easgd/base/log.h"
#include "easgd/config/node.h"

namespace easgd::cli {
namespace {

/// Tensors of the same names and shapes may still mean different things.
void check_same_meaning(const std::string& first_path, Metadata first, const std::string& path,
                        Metadata other) {
  if (first["seed"] != other["seed"]) {
    log::warning(
        fmt::format("{} and {} have different seeds; unless both had the same train.init_from, "
                    "their mean is of little use",
                    first_path, path));
  }
  for (const std::string key : {"architecture", "class_names", "preprocessing"}) {
    const auto values = [&](Metadata& metadata, const std::string& file) {
      return config::flatten(
          Options::parse(fmt::format("{}: {}", key, metadata[key]), file).node());
    };
    Metadata wanted = values(first, first_path);
    Metadata given = values(other, path);
    for (const auto& entry : given) wanted.try_emplace(entry.first);
    for (const auto& [name, value] : wanted) {
      // Dropout's rate, and where a file had its columns, leave no trace in what a model computes.
      const bool matters = !name.ends_with(".rate") && !name.starts_with("preprocessing.columns");
      if (!matters || given[name] == value) continue;
      throw InputError(
          fmt::format("{} cannot be averaged with {}: its {} is {}, not {}. Train the parts with "
                      "the configs that `easgd split` writes",
                      path, first_path, name, given[name].empty() ? "unset" : given[name],
                      value.empty() ? "unset" : value));
    }
  }
}

ExitCode average(const Flags& flags) {
  const std::string output = flags.required("output");
  std::vector<std::string> paths;
  for (const std::string& operand : flags.operands()) paths.push_back(model_path(operand));
  refuse_overwriting(output, paths);

  const VariableRegistry tensors = tensors_of(paths.front());
  std::vector<float> weights(tensors.arena_size());
  std::vector<double> sums(weights.size());
  Metadata metadata = read_metadata(paths.front());
  if (!server_table_names(metadata).empty())
    throw InputError(
        paths.front() +
        " has server tables, whose rows cannot be averaged; train one job on all the data");
  for (const std::string& path : paths) {
    check_same_meaning(paths.front(), metadata, path,
                       load_tensors(path, tensors.variables(), weights.data()));
    for (std::size_t i = 0; i < sums.size(); ++i) sums[i] += weights[i];
  }
  std::transform(sums.begin(), sums.end(), weights.begin(), [&](double sum) {
    return static_cast<float>(sum / static_cast<double>(paths.size()));
  });
  for (const char* key : {"best_by", "best_score", "steps"}) metadata.erase(key);
  Tensors mean = tensors_in(tensors.variables(), weights.data());
  add_aliases(metadata, mean);
  const auto first = open_safetensors(paths.front());
  for (const std::string& name : first->names()) {  // Buffers, such as counters, are the first's.
    if (std::ranges::count(mean, name, &Tensors::value_type::first) == 0)
      mean.emplace_back(name, first->read(name));
  }
  save_tensors(output, mean, metadata);
  fmt::print("Wrote {}: the mean of {} model{}.\n", output, paths.size(),
             paths.size() == 1 ? "" : "s");
  return ExitCode::kFinished;
}

}  // namespace

Command average_command() {
  return {{"easgd average",
           "MODEL...",
           "Writes the mean of models that were trained from the same first weights.",
           "easgd average a/model.safetensors b/model.safetensors -o mean.safetensors",
           {{"output", "FILE", "Or -o: the model file"}}},
          average};
}

}  // namespace easgd::cli
