#include "cli/children.h"
#include "cli/commands.h"
#include "cli/serving/usage.h"

namespace easgd::cli {
namespace {

ExitCode serve(const Flags& flags) {
  std::vector<std::string> command = passed_on(flags, serve_usage().flags);
  command.insert(command.begin(), program_path("easgd-serve"));
  command.insert(command.end(), {"--", flags.operand()});
  become({.command = command});
}

}  // namespace

Command serve_command() { return {serve_usage(), serve}; }

}  // namespace easgd::cli
