#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/model_files.h"
#include "easgd/base/limits.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/config/plugins.h"
#include "easgd/job/command_line.h"
#include "easgd/metrics/progress.h"

namespace easgd::cli {
namespace {

ExitCode eval(const Flags& flags) {
  Options config = config::load(flags.operands()[1], flags.texts("set"));
  Registries registries = Registries::built_in();
  load_plugins(config, registries);
  SavedModel model(flags.operand(), registries, usable_cores());

  Options options = config.required_section("data");
  const std::vector<std::string> given = options.keys();
  adopt_preprocessing(model, options);
  if (model.has_class_names())
    config::assign(options, "class_names=" + config::json_texts(model.class_names()));
  if (!options.has("train") && options.has("eval"))
    config::assign(options, "train=" + config::json_texts(options.paths("eval")));
  Data data(options, registries.data, model.input(), model.label_kind(), 0, false);
  for (const std::string& key : options.keys()) {  // The model's keys need not suit this format.
    if (std::count(given.begin(), given.end(), key) == 0) options.has(key);
  }
  options.reject_unknown();
  data.check_fits(model.input());
  if (!data.has_eval() || (data.records() != nullptr && !model.has_class_names())) data.survey();
  if (!data.has_eval()) options.fail("eval", "is missing; name the data to score the model on");
  data.expect_classes(static_cast<int>(model.class_names().size()));

  const Evaluation score = model.evaluate(data.scan(Split::kEval, false));
  if (flags.has("json")) {
    fmt::print("{}\n", score.json());
  } else {
    fmt::print("{} samples: {}\n", with_commas(static_cast<double>(score.samples)),
               score.describe());
  }
  return ExitCode::kFinished;
}

}  // namespace

Command eval_command() {
  std::vector<Flag> flags = config_flags();
  flags.push_back({"json", "", "Prints JSON"});
  return {{"easgd eval", "MODEL CONFIG", "Scores a model on the config's evaluation data.",
           "easgd eval runs/mine/model.safetensors configs/fashion_mlp.yaml", flags},
          eval};
}

}  // namespace easgd::cli
