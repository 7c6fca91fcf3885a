#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/model_files.h"
#include "easgd/storage/checkpoints.h"
#include "easgd/storage/run_directory.h"

namespace easgd::cli {
namespace {

ExitCode export_model(const Flags& flags) {
  const std::string output = flags.required("output");
  const RunDirectory run(flags.operand());
  const auto number = flags.integer("checkpoint", 1, 1 << 30);
  std::vector<std::string> sources{run.best_file()};
  std::string steps;
  if (flags.has("best")) {
    if (number) throw InputError("give either --best or --checkpoint");
    if (!file_exists(run.best_file()))
      throw InputError(run.path() +
                       " has no best model; one is kept when the config has data.eval");
    steps = read_metadata(run.best_file())["steps"];
  } else {
    const auto found = Checkpoints(run.checkpoints()).find(number);
    if (!found)
      throw InputError(fmt::format("{} has no checkpoint{}; is it a run directory?", run.path(),
                                   number ? fmt::format(" {}", *number) : ""));
    sources = found->first;
    steps = std::to_string(found->second.work.steps);
  }
  refuse_overwriting(output, sources);
  if (sources.size() == 1 && extra_names(read_metadata(sources.front())).empty()) {
    write_file(output, {MappedFile(sources.front()).bytes()});
  } else {
    join_tensor_files(output, sources);
  }
  fmt::print("Wrote {}: the center after {} steps.\n", output, steps);
  return ExitCode::kFinished;
}

}  // namespace

Command export_command() {
  return {{"easgd export",
           "RUN_DIR",
           "Writes a checkpoint's center as a model file, also while the job runs.",
           "easgd export runs/mine -o mine.safetensors",
           {{"output", "FILE", "Or -o: the model file"},
            {"best", "", "The center that scored best, instead of the newest"},
            {"checkpoint", "N", "The checkpoint with this number, instead of the newest"}}},
          export_model};
}

}  // namespace easgd::cli
