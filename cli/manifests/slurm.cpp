#include <fmt/format.h>

#include <filesystem>

#include "cli/children.h"
#include "cli/manifests/request.h"
#include "cli/script.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"

namespace easgd::cli {
namespace {

constexpr std::string_view kBatchScript =
#include <job.sbatch.inc>
    ;

/// Slurm gives every task the same, so servers that were tasks would be given GPUs.
bool has_servers_beside(const ManifestRequest& request) {
  return request.gpus > 0 && request.servers > 0;
}

std::string resource_lines(const ManifestRequest& request, const Flags& flags) {
  std::string lines;
  if (request.gpus > 0) lines += fmt::format("#SBATCH --gpus-per-task={}\n", request.gpus);
  if (const auto& memory = request.memory) {
    const std::size_t unit = memory->find_first_of("MGT");
    std::int64_t mebibytes = parse_integer(memory->substr(0, unit)).value_or(0)
                             << (10 * std::string_view("MGT").find(memory->at(unit)));
    if (has_servers_beside(request)) {
      mebibytes += static_cast<std::int64_t>(request.server_bytes.value_or(0) >> 20U) *
                   ((request.servers - 1) / request.workers + 1);
    }
    lines += fmt::format("#SBATCH --mem-per-cpu={}M\n", (mebibytes - 1) / request.cpus + 1);
  }
  if (const auto time =
          matching(flags, "time", "([0-9]+-)?[0-9]+(:[0-9]+){0,2}", "a limit such as 4:00:00"))
    lines += "#SBATCH --time=" + *time + "\n";
  return lines;
}

}  // namespace

std::string slurm_script(const ManifestRequest& request, const Flags& flags) {
  namespace fs = std::filesystem;
  std::vector<std::string> words{""};
  if (has_servers_beside(request)) words.emplace_back("--ps-beside");
  const int cores = request.cpus - (has_servers_beside(request) ? 1 : 0);
  if (!request.has_threads) {
    words.push_back(
        cores == request.cpus && request.processes == 1
            ? R"("--set=train.threads=$SLURM_CPUS_PER_TASK")"
            : fmt::format("--set=train.threads={}", std::max(cores / request.processes, 1)));
  }
  if (!request.has_secret) words.emplace_back(R"("--set=network.secret_file=$run_dir/job.secret")");
  if (!flags.operands().empty())
    words.push_back(shell_word("--paths-from=" + request.config.node().origin.folder));
  for (const std::string& assignment : flags.texts("set")) {
    if (!assignment.starts_with("cluster")) words.push_back(shell_word("--set=" + assignment));
  }
  if (!request.command.empty()) {
    words.emplace_back("--");
    for (const std::string& word : request.command) words.back() += " " + shell_word(word);
  }
  return fmt::format(
      fmt::runtime(kBatchScript), fmt::arg("name", request.name),
      fmt::arg("tasks", request.workers + (has_servers_beside(request) ? 0 : request.servers)),
      fmt::arg("cpus", request.cpus), fmt::arg("resources", resource_lines(request, flags)),
      fmt::arg("easgd", shell_word(program_path("easgd"))),
      fmt::arg("run_dir", shell_word(absolute_path(request.run_dir))),
      fmt::arg("config", shell_word(config::to_yaml(request.config.node()))),
      fmt::arg("folder", shell_word(fs::current_path())),
      fmt::arg("keygen", request.has_secret ? ""
                                            : "[[ -s $run_dir/job.secret ]] || (umask 077 && "
                                              "\"$easgd\" keygen >\"$run_dir/job.secret\")\n"),
      fmt::arg("servers", request.servers), fmt::arg("arguments", join(words, "\n  ")));
}

}  // namespace easgd::cli
