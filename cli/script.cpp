#include "cli/script.h"

#include <fmt/format.h>
#include <unistd.h>

#include <algorithm>
#include <filesystem>

#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/cluster/sources.h"
#include "easgd/config/document.h"

namespace easgd::cli {
namespace {

void keep_only(config::Node& map, const std::map<std::string, std::string>& keys) {
  map.remove_children([&](const config::Node& child) {
    return child.kind == config::Node::Kind::kScalar && !keys.contains(child.dotted_key());
  });
  for (const auto& child : map.children) keep_only(*child, keys);
}

}  // namespace

void check_program(const std::string& program) {
  const bool is_path = program.find('/') != std::string::npos;
  for (const std::string& folder :
       split(is_path ? "" : environment("PATH").value_or("/usr/bin"), ':')) {
    const std::filesystem::path path = std::filesystem::path(folder) / program;
    if (::access(path.c_str(), X_OK) == 0 && !std::filesystem::is_directory(path)) return;
  }
  throw InputError(
      fmt::format("{} is not a program that can be run; for a script, write -- python {}",
                  in_quotes(program), program.ends_with(".py") ? program : "train.py"));
}

GivenSettings::GivenSettings(Options config)
    : config_(std::move(config)), keys_(config::flatten(config_.node())) {
  check_is_for_own_loop(config_);
}

Options GivenSettings::resolved() {
  Options train = config_.section("train");
  if (train.has_section("init_from")) {
    train.section("init_from").path("path");
  } else if (train.has("init_from")) {
    train.path("init_from");
  }
  Options given = Options::parse(config::to_yaml(config_.node()));
  keep_only(given.node(), keys_);
  return given;
}

ScriptJob script_job(JobSize size, Options config) {
  GivenSettings settings(config);
  const Job job = local_job(size, config, read_cluster(config));
  job.secret();
  Options given = settings.resolved();
  for (const char* key : {"cluster=null", "run_dir=null", "network.listen=null"})
    config::assign(given, key);
  return {job, given};
}

std::vector<std::string> script_environment(const Job& job, const std::string& config) {
  std::vector<std::string> entries{"EASGD_CONFIG=" + config, "PYTHONUNBUFFERED=1",
                                   fmt::format("EASGD_RESUME={:d}", job.accepts_changes)};
  if (job.settings.train.threads || !environment("OMP_NUM_THREADS"))
    entries.push_back(fmt::format("OMP_NUM_THREADS={}", job.threads()));
  return entries;
}

bool launches_a_group(const std::vector<std::string>& command) {
  return std::ranges::any_of(command, [](const std::string& word) {
    return std::filesystem::path(word).filename() == "torchrun" || word == "torch.distributed.run";
  });
}

std::string shell_word(const std::string& text) {
  std::string word = "'";
  for (const char letter : text)
    word += letter == '\'' ? R"('\'')" : letter == '\r' ? R"('$'\r'')" : std::string(1, letter);
  return word + "'";
}

std::string script_name(const std::vector<std::string>& command) {
  for (const std::string& word : command) {
    if (word.ends_with(".py")) return word;
  }
  return command.front();
}

}  // namespace easgd::cli
