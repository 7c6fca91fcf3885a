#include <fmt/format.h>

#include "cli/commands.h"
#include "easgd/transport/secret.h"

namespace easgd::cli {
namespace {

ExitCode keygen(const Flags& flags) {
  const auto path = flags.text("output");
  if (!path) {
    fmt::print("{}\n", Secret::generate());
    return ExitCode::kFinished;
  }
  write_secret(*path);
  fmt::print(stderr, "Wrote {}. Give every task --set network.secret_file={}\n", *path, *path);
  return ExitCode::kFinished;
}

}  // namespace

Command keygen_command() {
  return {{"easgd keygen",
           "",
           "Makes a job secret, which encrypts links and keeps others out.",
           "easgd keygen -o job.secret",
           {{"output", "FILE",
             "Or -o: a new file that only you can read, instead of standard output"}}},
          keygen};
}

}  // namespace easgd::cli
