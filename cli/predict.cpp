#include <fcntl.h>
#include <fmt/format.h>
#include <sys/mman.h>

#include <cstdio>
#include <filesystem>
#include <fstream>

#include "cli/commands.h"
#include "cli/model_files.h"
#include "data/csv_rows.h"
#include "easgd/base/file.h"
#include "easgd/base/limits.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/plugins.h"

namespace easgd::cli {
namespace {

/// A pipe's content in a file that has no name, since a reader opens its file more than once.
Descriptor spool(const std::string& path) {
  std::ifstream pipe(path == "-" ? "/dev/stdin" : path, std::ios::binary);
  Descriptor file(::open(std::filesystem::temp_directory_path().c_str(), O_TMPFILE | O_RDWR, 0600));
  if (!file) file = Descriptor(::memfd_create("input", 0));
  if (!(std::ofstream(fmt::format("/proc/self/fd/{}", file.get())) << pipe.rdbuf() << std::flush))
    throw InputError(path + " is empty, or there is no room for a copy of it");
  return file;
}

Options input_options(const Flags& flags, const SavedModel& model,
                      const std::vector<std::string>& inputs) {
  Options config = Options::parse("data: {}", "easgd predict");
  Options data = config.section("data");
  adopt_preprocessing(model, data);
  config::assign(
      data, "format=" + format_of(inputs.front(), data.has("numeric") || data.has("categorical")));
  config::assign(data, "train=" + config::json_texts(inputs));
  data.node().find("train")->origin.place = "INPUT";
  for (const std::string& assignment : flags.texts("set")) {
    if (!assignment.starts_with("data."))
      throw InputError(fmt::format("--set {}: only keys of `data` apply here", assignment));
    config::assign(config, assignment);
  }
  return data;
}

ExitCode predict(const Flags& flags) {
  Registries registries = Registries::built_in();
  load_plugins(flags, registries);
  SavedModel model(flags.operand(), registries, usable_cores());
  std::vector<std::string> inputs(flags.operands().begin() + 1, flags.operands().end());
  std::string shortened = std::filesystem::current_path() / "";  // The start of a place, left out.
  Descriptor copy;
  if (std::error_code absent;
      inputs.size() == 1 && (inputs[0] == "-" || std::filesystem::is_other(inputs[0], absent))) {
    copy = spool(inputs[0]);
    inputs[0] = fmt::format("/proc/self/fd/{}", copy.get());
    shortened = inputs[0];
  }
  const Data data(input_options(flags, model, inputs), registries.data, model.input(),
                  Labels::Kind::kUnread, 0, false);
  data.check_fits(model.input());

  std::string header = model.class_names().empty() ? "input,value" : "input,label";
  for (const std::string& name : model.class_names()) header += "," + text_cell(name);
  for (const std::string& name : model.other_labels()) header += "," + text_cell(name);
  std::size_t row = 0;
  model.predict(data.scan(Split::kTrain, false), [&](const Prediction& made, std::string place) {
    if (row++ == 0) fmt::print("{}\n", header);
    if (place.starts_with(shortened)) place.replace(0, shortened.size(), copy ? "input" : "");
    std::string line = place.empty() ? std::to_string(row) : text_cell(place);
    line += "," + (made.probabilities.empty() ? fmt::format("{}", made.value)
                                              : text_cell(model.class_names()[made.label]));
    for (const double probability : made.probabilities) line += fmt::format(",{:.7g}", probability);
    for (const double other : made.others) line += fmt::format(",{:.7g}", other);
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
           "Prints a model's predictions for files, folders or - (standard input), as CSV.",
           "easgd predict runs/mine/model.safetensors photos/ > labels.csv",
           {{"set", "data.KEY=VALUE", "How to read the input, such as data.format=csv; repeatable"},
            {"plugin", "FILE", "A plug-in that has the model's type or the input's format"}}},
          predict};
}

}  // namespace easgd::cli
