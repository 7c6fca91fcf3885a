#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/model_files.h"
#include "easgd/base/object_store.h"
#include "easgd/storage/checkpoints.h"
#include "easgd/storage/run_directory.h"
#include "easgd/storage/table_tensors.h"

namespace easgd::cli {
namespace {

ExitCode export_model(const Flags& flags) {
  const std::string output = flags.required("output");
  const RunDirectory run(flags.operand());
  const store::KeepDownloads downloads;
  const auto number = flags.integer("checkpoint", 1, 1 << 30);
  std::vector<std::string> sources{run.best_file()};
  std::string steps;
  std::deque<RowFile> chain;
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
    sources = found->weight_files;
    chain = Checkpoints(run.checkpoints()).open_rows(found->manifest.row_files);
    steps = std::to_string(found->manifest.work.steps);
  }
  refuse_overwriting(output, sources);
  if (flags.has("best") || (sources.size() == 1 && chain.empty() &&
                            extra_names(read_metadata(sources.front())).empty())) {
    copy_file(sources.front(), output);
  } else {
    join_tensor_files(sources, [&](const Tensors& tensors, const Metadata& metadata) {
      save_model(output, tensors, metadata,
                 chain.empty() ? std::span<const tables::ServerTable>() : chain.back().tables(),
                 [&](std::size_t table, const auto& visit) { scan_chain(chain, table, visit); });
    });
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
