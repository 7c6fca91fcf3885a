#include "worker/native/precedent_search.h"

#include <fmt/format.h>

#include "easgd/base/folders.h"
#include "easgd/config/document.h"
#include "easgd/storage/checkpoints.h"
#include "easgd/storage/run_directory.h"
#include "easgd/storage/warm_start.h"

namespace easgd::worker {
namespace {

std::optional<Precedent> of_model_file(const std::string& path) {
  Metadata metadata = peek_metadata(path);
  if (!metadata.contains("architecture") || !metadata.contains("preprocessing"))
    return std::nullopt;
  Options earlier = Options::parse(
      fmt::format("{{data: {}, model: {}}}", metadata["preprocessing"], metadata["architecture"]),
      path);
  if (metadata.contains("class_names"))
    config::assign(earlier, "data.class_names=" + metadata["class_names"]);
  return Precedent(path, earlier, false);
}

}  // namespace

std::optional<Precedent> find_precedent(const Job& job) {
  const std::string first_weights = WarmStart::path_in(Options(job.config).section("train"));
  try {
    if (const auto& folder = job.settings.run_dir) {
      const RunDirectory run(*folder);
      if (Checkpoints(run.checkpoints()).newest()) {
        return file_exists(run.config_file())
                   ? Precedent(run.path(), config::load(run.config_file()), true)
                   : std::optional<Precedent>();
      }
    }
    if (first_weights.empty()) return std::nullopt;
    if (!is_folder(first_weights)) return of_model_file(first_weights);
    const RunDirectory run(first_weights);
    if (file_exists(run.config_file()))
      return Precedent(run.path(), config::load(run.config_file()), false);
    const Checkpoints checkpoints(run.checkpoints());
    const auto newest = checkpoints.newest();
    return of_model_file(newest ? checkpoints.center_file(*newest) : run.model_file());
  } catch (const InputError&) {  // The chief says what is wrong, when it reads the weights.
    return std::nullopt;
  }
}

}  // namespace easgd::worker
