#include "worker/chief/run_store.h"

#include <fmt/core.h>

#include <cstdio>

#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/metrics/summary.h"

namespace easgd::worker {
namespace {

using Values = std::map<std::string, std::string>;

/// The settings that decide what is learnt, as opposed to where and how fast.
Values training_settings(Options config) {
  Values values;
  for (const char* section : {"model", "data", "optimizer", "elastic", "train"}) {
    values.merge(config::flatten(config.section(section).node()));
  }
  for (const char* key : {"train.device", "train.threads", "train.chief_trains"}) values.erase(key);
  // Which GPUs a worker has may change, but their number sets its batch.
  const auto devices =
      std::erase_if(values, [](const auto& v) { return v.first.starts_with("train.devices"); });
  if (devices > 1) values["the number of train.devices"] = std::to_string(devices);
  return values;
}

bool is_larger_budget(const std::string& key, const std::string& before, const std::string& now) {
  if (key != "train.epochs" && key != "train.steps") return false;
  return now.empty() || before.empty() ||
         std::strtod(now.c_str(), nullptr) >= std::strtod(before.c_str(), nullptr);
}

std::vector<std::string> differences(Values before, Values now, bool budget_may_grow) {
  for (const auto& entry : before) now.try_emplace(entry.first);
  std::vector<std::string> lines;
  for (const auto& [key, value] : now) {
    const std::string& old = before[key];
    if (old == value || (budget_may_grow && is_larger_budget(key, old, value))) continue;
    lines.push_back(fmt::format("{} was {}, and is now {}", key, old.empty() ? "unset" : old,
                                value.empty() ? "unset" : value));
  }
  return lines;
}

Metadata model_metadata(Options config) {
  Options data = config.section("data");
  Metadata metadata{{"format", "pt"},
                    {"easgd_format", "1"},
                    {"architecture", config::to_json(config.section("model").node())}};
  const config::Node* divisor = data.node().find("divide_by");
  metadata["preprocessing"] =
      fmt::format(R"({{"divide_by": {}}})", divisor != nullptr ? divisor->scalar : "1");
  if (data.has("class_names")) {
    metadata["class_names"] = config::to_json(*data.node().find("class_names"));
  }
  return metadata;
}

}  // namespace

RunStore::RunStore(Recipe& recipe, RunDirectory directory, bool accept_changes)
    : directory_(std::move(directory)),
      lock_(directory_.claim()),
      checkpoints_(directory_.checkpoints()),
      variables_(recipe.layout().variables()),
      keep_(recipe.job().settings.checkpoint.keep),
      settings_(training_settings(recipe.job().config)),
      metadata_(model_metadata(recipe.job().config)),
      center_(recipe.layout().arena_size()) {
  // Without its own location, the saved config can start a fresh run like this one.
  Options config = recipe.job().config;
  config::assign(config, "run_dir=null");
  config_text_ = config::to_yaml(config.node());

  if (const auto manifest = checkpoints_.load(variables_, center_.data())) {
    const auto changes = differences(manifest->settings, settings_, true);
    if (!changes.empty() && !accept_changes) {
      throw InputError(
          fmt::format("{} was trained with other settings: {}. Pass --resume to go on with the new "
                      "ones, or name "
                      "another --run-dir",
                      directory_.path(), join(changes, "; ")));
    }
    earlier_ = manifest->work;
  } else if (file_exists(directory_.model_file())) {
    throw InputError(
        fmt::format("{} has a model but no checkpoint to go on from; name another --run-dir, or "
                    "remove the model",
                    directory_.path()));
  } else {
    recipe.make_model()->initialize(center_.data(), recipe.job().settings.train.seed);
  }
  steps_left_ = recipe.steps_left(earlier_);
  const auto summary = read_summary(directory_.summary_file());
  already_finished_ = steps_left_ == 0 && summary && file_exists(directory_.model_file()) &&
                      summary->outcome == protocol::Outcome::kFinished;
}

void RunStore::begin() const {
  write_file(directory_.config_file(), {config_text_});
  std::remove(directory_.summary_file().c_str());
}

void RunStore::rejoin() const {
  if (!file_exists(directory_.config_file())) return begin();
  const auto changes =
      differences(training_settings(config::load(directory_.config_file())), settings_, false);
  if (changes.empty()) return;
  throw InputError(
      fmt::format("the job that is under way has other settings: {}. Restore them, or stop every "
                  "task and start again",
                  join(changes, "; ")));
}

void RunStore::save_checkpoint(const protocol::Work& done) const {
  checkpoints_.save({done, settings_}, variables_, center_.data(), metadata_, keep_);
}

void RunStore::save_model() const {
  save_tensors(directory_.model_file(), variables_, center_.data(), metadata_);
}

}  // namespace easgd::worker
