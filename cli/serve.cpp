#include <unistd.h>

#include "cli/children.h"
#include "cli/commands.h"
#include "cli/serving/usage.h"
#include "easgd/base/text.h"

namespace easgd::cli {
namespace {

ExitCode serve(const Flags& flags) {
  std::vector<std::string> arguments{program_path("easgd-serve")};
  for (const Flag& flag : serve_usage().flags) {
    for (const std::string& value : flags.texts(flag.name))
      arguments.push_back("--" + flag.name + "=" + value);
  }
  arguments.insert(arguments.end(), {"--", flags.operand()});
  std::vector<char*> argv;
  for (std::string& argument : arguments) argv.push_back(argument.data());
  argv.push_back(nullptr);
  ::execv(argv.front(), argv.data());
  throw Error("cannot run " + arguments.front() + ": " + describe_errno(errno));
}

}  // namespace

Command serve_command() { return {serve_usage(), serve}; }

}  // namespace easgd::cli
