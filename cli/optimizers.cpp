#include <fmt/format.h>

#include "cli/commands.h"
#include "easgd/base/file.h"
#include "easgd/base/text.h"
#include "easgd/config/node.h"
#include "easgd/config/plugins.h"
#include "easgd/job/command_line.h"

namespace easgd::cli {
namespace {

void list_options(const config::Node& node, std::vector<std::string>& out) {
  for (const auto& child : node.children) {
    if (child->kind == config::Node::Kind::kMap) {
      list_options(*child, out);
    } else {
      out.push_back(child->dotted_key() + (child->scalar.empty() ? "" : "=" + child->scalar));
    }
  }
}

/// Found by making one, with a sample for each number that it requires.
void describe(const std::string& name, const OptimizerFactory& factory) {
  Options options = Options::parse("", name);
  options.node().is_probe = true;
  std::string facts;
  try {
    const auto optimizer = factory(options);
    std::vector<std::string> slots;
    for (const Slot& slot : optimizer->slots()) slots.push_back(slot.name);
    facts = fmt::format("{}; state: {}", optimizer->runs_on_gpu() ? "CPU and CUDA" : "CPU only",
                        slots.empty() ? "none" : join(slots));
  } catch (const InputError& failure) {
    facts = fmt::format("needs a config to say more ({})", failure.what());
  }
  std::vector<std::string> keys;
  list_options(options.node(), keys);
  fmt::print("{:<12} {}\n{:<12} {}\n", name, facts, "", join(keys));
}

ExitCode optimizers(const Flags& flags) {
  Registries registries = Registries::built_in();
  if (!flags.operand().empty()) load_plugins(load_config(flags), registries);
  load_plugins(flags, registries);
  for (const std::string& name : registries.optimizers.names())
    describe(name, registries.optimizers.at(name));
  fmt::print(
      "\nOptions with no default are required. Around any optimizer go gradient_multipliers, "
      "clip_norm,\n"
      "l2, weight_decay and schedule.\n\nModels: {}\nData formats: {}\n",
      join(registries.models.names()), join(registries.data.names()));
  return ExitCode::kFinished;
}

}  // namespace

Command optimizers_command() {
  std::vector<Flag> flags = config_flags();
  flags.push_back({"plugin", "FILE", "Loads a plug-in, as a config's `plugins` does; repeatable"});
  return {{"easgd optimizers", "[CONFIG]",
           "Lists the optimizers, models and data formats that a config can name.",
           "easgd optimizers --plugin build/libsmoothed.so", flags},
          optimizers};
}

}  // namespace easgd::cli
