#include <fmt/format.h>

#include <cstdio>
#include <filesystem>

#include "cli/commands.h"
#include "cli/model_files.h"
#include "data/csv_rows.h"
#include "data/formats.h"
#include "data/pipe_input.h"
#include "easgd/base/limits.h"
#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/plugins.h"

namespace easgd::cli {
namespace {

Options input_options(const Flags& flags, const SavedModel& model,
                      const std::vector<std::string>& inputs) {
  Options config = Options::parse("data: {}", "easgd predict");
  Options data = config.section("data");
  adopt_preprocessing(model, data);
  config::assign(data, "train=" + config::json_texts(inputs));
  data.node().find("train")->origin.place = "INPUT";
  for (const std::string& assignment : flags.texts("set")) {
    if (!assignment.starts_with("data."))
      throw InputError(fmt::format("--set {}: only keys of `data` apply here", assignment));
    config::assign(config, assignment);
  }
  if (data.has("format")) return data;
  Catalog catalog;
  const bool has_columns = data.has("numeric") || data.has("categorical");
  config::assign(data,
                 "format=" + guess_format(absolute_path(inputs.front()), has_columns, catalog));
  return data;
}

/// Writes the rows of CSV.
class PredictionWriter {
 public:
  /// A place that starts with `shortened` has `short_form` there instead.
  PredictionWriter(const Flags& flags, const SavedModel& model, std::string shortened,
                   std::string short_form)
      : model_(model),
        kept_(flags.texts("keep")),
        is_raw_(flags.has("raw")),
        shortened_(std::move(shortened)),
        short_form_(std::move(short_form)) {}

  void write(const Batch& batch, const std::vector<Prediction>& predictions) {
    std::string text = rows_ == 0 ? header() : "";
    for (std::size_t row = 0; row < predictions.size(); ++row) {
      const Prediction& made = predictions[row];
      std::string place = batch.places.empty() ? std::to_string(rows_ + 1) : batch.places[row];
      if (place.starts_with(shortened_)) place.replace(0, shortened_.size(), short_form_);
      text += cell(place);
      for (const std::string& key : batch.kept.subspan(row * kept_.size(), kept_.size()))
        text += "," + key_cell(key);
      text += "," + (made.probabilities.empty() ? fmt::format("{}", made.value)
                                                : cell(model_.class_names()[made.label]));
      for (const auto* numbers : {&made.probabilities, &made.others}) {
        for (const double number : *numbers)
          fmt::format_to(std::back_inserter(text), ",{:.7g}", number);
      }
      text += '\n';
      ++rows_;
    }
    if (std::fwrite(text.data(), 1, text.size(), stdout) < text.size() || std::fflush(stdout) != 0)
      throw Error("cannot write the predictions: " + describe_errno(errno));
  }

 private:
  std::string cell(const std::string& text) const {
    return is_raw_ ? csv_cell(text) : text_cell(text);
  }

  std::string key_cell(const std::string& key) const {
    std::string made = cell(key);
    if (made.size() > key.size() && made != csv_cell(key))
      log::warning_once(
          "some keys look like formulas, and have got a ' before them; --raw leaves them as they "
          "are");
    return made;
  }

  /// A kept column may be called as one of ours is, as the true `label` often is.
  std::string header() const {
    std::vector<std::string> own{model_.class_names().empty() ? "value" : "label"};
    own.insert(own.end(), model_.class_names().begin(), model_.class_names().end());
    for (const std::string& name : model_.other_labels()) own.push_back(name);
    std::string line = "input";
    for (const std::string& name : kept_)
      line +=
          "," + cell(name == "input" || std::ranges::count(own, name) > 0 ? "kept_" + name : name);
    for (const std::string& name : own) line += "," + cell(name);
    return line + "\n";
  }

  const SavedModel& model_;
  std::vector<std::string> kept_;
  bool is_raw_;
  std::string shortened_;
  std::string short_form_;
  std::size_t rows_ = 0;
};

ExitCode predict(const Flags& flags) {
  Registries registries = Registries::built_in();
  load_plugins(flags, registries);
  SavedModel model(flags.operand(), registries, usable_cores());
  std::vector<std::string> inputs(flags.operands().begin() + 1, flags.operands().end());
  std::optional<PipeInput> pipe;
  if (std::error_code absent;
      inputs.size() == 1 && (inputs[0] == "-" || std::filesystem::is_other(inputs[0], absent)))
    inputs[0] = pipe.emplace(inputs[0]).path();
  Options options = input_options(flags, model, inputs);
  if (pipe && !matches(lower_case(options.text("format")), "[ct]sv|libsvm|tfrecord")) pipe->drain();
  const Data data(options, registries.data, model.input(), Labels::Kind::kUnread, 0, false,
                  {.kept = flags.texts("keep")});
  data.check_fits(model.input());
  PredictionWriter writer(flags, model,
                          pipe ? pipe->path() : (std::filesystem::current_path() / "").string(),
                          pipe ? "input" : "");
  model.predict(data.scan(Split::kTrain, false),
                [&](const Batch& batch, const auto& made) { writer.write(batch, made); });
  return ExitCode::kFinished;
}

}  // namespace

Command predict_command() {
  return {{"easgd predict",
           "MODEL INPUT...",
           "Prints a model's predictions for files, folders or - (standard input), as CSV.",
           "easgd predict runs/mine/model.safetensors photos/ > labels.csv",
           {{"keep", "COLUMN", "Copies a column of the input, such as a key; repeatable"},
            {"raw", "", "Leaves text that a spreadsheet would take for a formula as it is"},
            {"set", "data.KEY=VALUE", "How to read the input, such as data.format=csv; repeatable"},
            {"plugin", "FILE", "A plug-in that has the model's type or the input's format"}}},
          predict};
}

}  // namespace easgd::cli
