#include <fmt/core.h>

#include <cstdio>
#include <utility>

#include "cli/commands.h"
#include "cli/model_files.h"
#include "easgd/base/file.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "worker/data/csv_rows.h"
#include "worker/data/numbers.h"
#include "worker/plugins.h"

namespace easgd::cli {
namespace {

/// A spreadsheet would run a cell that starts as a formula does.
std::string text_cell(const std::string& text) {
  const bool is_formula = text.find_first_of("=+-@\t\r") == 0 && !worker::parse_number(text);
  return worker::csv_cell(is_formula ? "'" + text : text);
}

Options input_options(const Flags& flags, const worker::SavedModel& model) {
  const std::vector<std::string> inputs(flags.operands().begin() + 1, flags.operands().end());
  Options config = Options::parse("data: {}", "easgd predict");
  Options data = config.section("data");
  adopt_preprocessing(model, data);
  const std::string format = worker::format_of(inputs.front());
  const bool is_table = data.has("numeric") || data.has("categorical");
  config::assign(data, "format=" + (format == "images" && is_table ? "csv" : format));
  config::assign(data, "train=" + config::json_texts(inputs));
  for (const std::string& assignment : flags.texts("set")) {
    if (!assignment.starts_with("data."))
      throw InputError(fmt::format("--set {}: only keys of `data` apply here", assignment));
    config::assign(config, assignment);
  }
  return data;
}

ExitCode predict(const Flags& flags) {
  Registries registries = Registries::built_in();
  for (const std::string& path : flags.texts("plugin"))
    worker::load_plugin(absolute_path(path), registries);
  worker::SavedModel model(flags.operand(), registries, usable_cores());
  const worker::Data data(input_options(flags, model), registries.data, model.input(),
                          worker::Labels::Kind::kUnread, 0, false);
  data.check_fits(model.input());

  std::string header = model.class_names().empty() ? "input,value" : "input,label";
  for (const std::string& name : model.class_names()) header += "," + text_cell(name);
  std::size_t row = 0;
  model.predict(data.scan(Split::kTrain, false), [&](const worker::Prediction& made,
                                                     const std::string& file) {
    if (row++ == 0) fmt::print("{}\n", header);
    std::string line = file.empty() ? std::to_string(row) : text_cell(file);
    line += "," + (made.probabilities.empty() ? fmt::format("{}", made.value)
                                              : text_cell(model.class_names()[made.label]));
    for (const double probability : made.probabilities) line += fmt::format(",{:.7g}", probability);
    fmt::print("{}\n", line);
  });
  if (std::fflush(stdout) != 0)
    throw Error("cannot write the predictions: " + describe_errno(errno));
  return ExitCode::kFinished;
}

}  // namespace

Command predict_command() {
  return {{"easgd predict",
           "MODEL INPUT...",
           "Prints a model's predictions for files or folders, as CSV.",
           "easgd predict runs/mine/model.safetensors photos/ > labels.csv",
           {{"set", "data.KEY=VALUE", "How to read the input, such as data.format=csv; repeatable"},
            {"plugin", "FILE", "A plug-in that has the model's type or the input's format"}}},
          predict};
}

}  // namespace easgd::cli
