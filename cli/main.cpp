#include <fmt/format.h>

#include <algorithm>

#include "cli/commands.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"

namespace easgd::cli {
namespace {

/// "bench step", from "easgd bench step".
std::string name_of(const Command& command) {
  return command.usage.command.substr(command.usage.command.find(' ') + 1);
}

void print_help(const std::vector<Command>& commands) {
  fmt::print("Usage: easgd COMMAND [FLAGS]\n\nElastic-averaging SGD over parameter servers.\n\n");
  for (const Command& command : commands) {
    fmt::print("  {:<16}{}\n", name_of(command), command.usage.summary);
  }
  fmt::print("\n`easgd COMMAND --help` lists a command's flags.\nExample: {}\n",
             commands.front().usage.example);
}

ExitCode run(const std::vector<std::string>& arguments) {
  const std::vector<Command> commands{
      train_command(),          sweep_command(),      task_command(),        join_command(),
      manifest_command(),       plan_command(),       status_command(),      eval_command(),
      predict_command(),        serve_command(),      export_command(),      split_command(),
      average_command(),        keygen_command(),     optimizers_command(),  devices_command(),
      bench_exchange_command(), bench_step_command(), bench_update_command()};
  std::vector<std::string> names;
  for (const Command& command : commands) {
    const std::vector<std::string> words = split(names.emplace_back(name_of(command)), ' ');
    const auto [word, rest] =
        std::mismatch(words.begin(), words.end(), arguments.begin(), arguments.end());
    if (word != words.end()) continue;
    const auto flags = Flags::parse(command.usage, {rest, arguments.end()});
    return flags ? command.run(*flags) : ExitCode::kFinished;
  }
  if (arguments.empty() || arguments.back() == "--help" || arguments[0] == "-h" ||
      arguments[0] == "help") {
    print_help(commands);
    return arguments.empty() ? ExitCode::kBadInput : ExitCode::kFinished;
  }
  if (arguments[0] == "--version") {
    fmt::print("{}\n", version_line());
    return ExitCode::kFinished;
  }
  throw InputError(
      fmt::format("unknown command \"{}\"; did you mean `easgd {}`? The commands are: {}",
                  arguments[0], nearest(arguments[0], names), join(names)));
}

}  // namespace
}  // namespace easgd::cli

int main(int argc, char** argv) {
  return easgd::run_program([&] { return easgd::cli::run({argv + 1, argv + argc}); });
}
