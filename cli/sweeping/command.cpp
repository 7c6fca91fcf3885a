#include <fmt/format.h>

#include <algorithm>
#include <filesystem>

#include "cli/commands.h"
#include "cli/script.h"
#include "cli/sweeping/report.h"
#include "cli/sweeping/runner.h"
#include "cli/sweeping/tables.h"
#include "easgd/base/object_store.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"

namespace easgd::cli {
namespace {

/// The report lists all of them.
void tell_held_fixed(const Sweep& sweep, Console& console) {
  const std::vector<std::string> fixed = held_fixed(sweep);
  std::vector<std::string> main_ones;
  for (const char* key : {"workers", "ps", "elastic.algorithm", "elastic.communication_period",
                          "elastic.overlap", "optimizer.name", "optimizer.learning_rate",
                          "train.batch_size", "train.epochs", "train.steps"}) {
    std::copy_if(fixed.begin(), fixed.end(), std::back_inserter(main_ones),
                 [&](const std::string& line) { return line.starts_with(std::string(key) + "="); });
  }
  console.say(printable("Held fixed: " + join(main_ones) + "."));
  console.say(fixed.front());
}

ExitCode sweep(const Flags& flags) {
  Sweep sweep = lay_out_sweep(read_sweep(flags));
  const std::string name =
      std::filesystem::path(flags.operands().empty() ? script_name(flags.command())
                                                     : flags.operand())
          .stem();
  require_local(flags.text("run-dir").value_or(""), "a sweep's --run-dir");
  const std::string folder = flags.has("run-dir")
                                 ? absolute_path(flags.required("run-dir"))
                                 : RunDirectory::make_fresh(name + "-sweep.yaml").path();
  const auto claim = claim_sweep(sweep, folder);
  Console console;
  console.say(fmt::format("Sweeping {} with {} each, in {}",
                          counted(sweep.settings.size(), "setting"),
                          counted(sweep.seeds.size(), "seed"), folder));
  tell_held_fixed(sweep, console);
  catch_stop_signals();
  run_sweep(sweep, folder, console);

  const Findings findings = judge_sweep(sweep);
  write_file(folder + "/results.csv", {runs_csv(sweep, true)});
  write_file(folder + "/other_runs.csv", {runs_csv(sweep, false)});
  write_file(folder + "/report.html", {report_html(sweep, findings, "Sweep of " + name)});
  console.say("");
  for (const std::string& line : aligned_lines(settings_table(sweep, findings))) console.say(line);
  console.say("");
  for (const auto* lines : {&findings.verdict, &findings.cautions}) {
    for (const std::string& line : *lines) console.say(printable(line));
  }
  console.say("Report: " + folder + "/report.html");
  if (stop_requested()) {
    console.say("To go on, run the same command with --run-dir " + folder);
    return stop_exit_code();
  }
  const bool learnt_something =
      std::any_of(sweep.settings.begin(), sweep.settings.end(), [](const Setting& setting) {
        return !setting.is_baseline && spread_of(setting, "steps").count > 0;
      });
  return learnt_something ? ExitCode::kFinished : ExitCode::kFailed;
}

}  // namespace

Command sweep_command() {
  return {{"easgd sweep", "CONFIG|SWEEP_FILE",
           "Trains a grid of settings on this host, and recommends one.",
           "easgd sweep configs/fashion_mlp.yaml --vary elastic.communication_period=1,4,16,64 "
           "--seeds 3",
           sweep_flags(), true},
          sweep};
}

}  // namespace easgd::cli
