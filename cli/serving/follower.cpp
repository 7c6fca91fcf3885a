#include "cli/serving/follower.h"

#include <algorithm>
#include <cstring>
#include <filesystem>

#include "easgd/base/folders.h"
#include "easgd/base/log.h"
#include "easgd/storage/checkpoints.h"
#include "easgd/storage/run_directory.h"

namespace easgd::cli {
namespace {

struct Candidate {
  FileEntry file;  ///< A model, or a checkpoint's center.
  std::optional<RunDirectory> run;
  bool is_checkpoint = false;
};

std::optional<Candidate> newest_of(const RunDirectory& run) {
  const auto model = stat_file(run.model_file());
  if (model && file_exists(run.summary_file())) return Candidate{*model, run};
  const Checkpoints checkpoints(run.checkpoints());
  const auto number = checkpoints.newest();
  if (const auto center = number ? stat_file(checkpoints.center_file(*number)) : std::nullopt)
    return Candidate{*center, run, true};
  return model ? std::optional(Candidate{*model, run}) : std::nullopt;
}

Candidate newest_at(const std::string& path) {
  const auto entry = stat_file(path);
  if (!entry || !entry->is_folder) return {entry.value_or(FileEntry{path})};
  const RunDirectory run(path);
  if (const auto own = newest_of(run)) return *own;
  std::vector<std::string> names = names_in(path);
  std::ranges::sort(names, [](auto& a, auto& b) { return ::strverscmp(a.c_str(), b.c_str()) > 0; });
  for (const std::string& name : names) {
    if (name.starts_with('.')) continue;
    if (const auto found = newest_of(RunDirectory(run.path() + "/" + name))) return *found;
  }
  throw InputError(path + " has no model.safetensors and no checkpoint yet, and no run that has");
}

std::string with_its_folder(const std::string& path) {
  const std::filesystem::path whole = absolute_path(path);
  return whole.parent_path().filename() / whole.filename();
}

}  // namespace

std::shared_ptr<const ServedModel> Follower::load_if_new() {
  const Candidate newest = newest_at(path_);
  if (last_ && newest.file == version_) return nullptr;
  const store::KeepDownloads downloads;
  ModelFiles files{{newest.file.path}};
  std::string name = with_its_folder(newest.file.path);
  std::optional<std::uint64_t> steps;
  if (newest.is_checkpoint) {
    const Checkpoints checkpoints(newest.run->checkpoints());
    const auto found = checkpoints.find(std::nullopt, false);
    if (!found) throw InputError(newest.run->path() + " has lost its checkpoints");
    files = {found->weight_files};
    for (const std::string& file : found->manifest.row_files)
      files.rows.push_back(checkpoints.row_file(file));
    name = with_its_folder(newest.run->checkpoints()) + "/" +
           std::filesystem::path(files.weights.front()).parent_path().filename().string();
    steps = found->manifest.work.steps;
  } else if (const auto summary =
                 newest.run ? read_summary(newest.run->summary_file()) : std::nullopt) {
    steps = summary->work.steps;
  }
  if (newest.run && Checkpoints(newest.run->checkpoints()).first_pinned())
    log::warning_once(
        newest.run->path() +
        " got far worse as it trained; its summary or log names the checkpoint from before");
  last_ = std::make_shared<ServedModel>(
      std::make_unique<SavedModel>(files, registries_, 1, last_ ? &last_->model() : nullptr), name,
      steps);
  version_ = newest.file;
  return last_;
}

}  // namespace easgd::cli
