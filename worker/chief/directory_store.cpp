#include "worker/chief/directory_store.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/config/node.h"
#include "easgd/storage/servers_file.h"
#include "easgd/storage/table_tensors.h"

namespace easgd::worker {
namespace {

using Values = std::map<std::string, std::string>;

/// The settings that decide what is learnt, as opposed to where and how fast.
Values training_settings(Options config, bool only_defaults = false) {
  Values values;
  for (const char* section : {"model", "data", "optimizer", "elastic", "train", "script"}) {
    if (config.has_section(section))
      values.merge(config::flatten(config.section(section).node(), only_defaults));
  }
  for (const char* key : {"train.device", "train.threads", "train.chief_trains",
                          "elastic.weight_limit", "elastic.outlier_ratio"})
    values.erase(key);
  // Which GPUs a worker has may change, but their number sets its batch.
  const auto devices =
      std::erase_if(values, [](const auto& v) { return v.first.starts_with("train.devices"); });
  if (devices > 1) values["the number of train.devices"] = std::to_string(devices);
  return values;
}

/// `before`, with whatever of its budget has since been raised or lifted.
Values with_larger_budget(Values before, Values now) {
  for (const char* key : {"train.epochs", "train.steps"}) {
    if (now[key].empty() || before[key].empty() ||
        std::strtod(now[key].c_str(), nullptr) >= std::strtod(before[key].c_str(), nullptr))
      before[key] = now[key];
  }
  return before;
}

}  // namespace

DirectoryStore::DirectoryStore(Training& training, FolderClaim* claim, bool stands_in)
    : RunStore(training, claim != nullptr && training.has_own_loop() ? claim->folder() : ""),
      training_(training),
      job_(training.job()),
      claim_(claim),
      stands_in_(stands_in),
      variables_(training.layout().variables()),
      settings_(training_settings(training.job().config)),
      defaults_(training_settings(training.job().config, true)),
      metadata_(training.metadata()) {
  // Without its own location, the saved config can start a fresh run like this one.
  Options config = training.job().config;
  config::assign(config, "run_dir=null");
  config_text_ = config::to_yaml(config.node());
  // A worker's own paths and rates may differ from the run's.
  if (stands_in && file_exists(directory().config_file())) {
    config_text_ = read_file(directory().config_file());
    settings_ = training_settings(config::load(directory().config_file()));
  }

  if (claim_ == nullptr && !training.server_tables().empty())
    throw InputError(
        "a job with server tables needs a run_dir, since its rows end with the servers");
  if (claim_ != nullptr) resume();
  if (!stands_in) make_first_weights();
  // Counting the samples may take a pass over them, which a job under way has no need of.
  const auto summary = claim_ != nullptr ? read_summary(directory().summary_file()) : std::nullopt;
  if (!stands_in || summary) {
    const Plan plan = training.plan(start_.checkpoint.value_or(Manifest()));
    if (plan.leaves_new_files && !stands_in) {
      throw InputError(fmt::format(
          "{} has met its budget on other training files than these. Pass --resume to train on "
          "them too, or name another --run-dir",
          place()));
    }
    start_.already_finished = plan.budget_steps == 0 && summary &&
                              summary->outcome == protocol::Outcome::kFinished &&
                              file_exists(directory().model_file());
  }
  if (claim_ == nullptr) return;
  start_.was_left_open = file_exists(directory().servers_file());
  start_.pinned = checkpoints().first_pinned();
  start_.term = claim_->term();
  start_.run_id = claim_->identity();
}

void DirectoryStore::make_first_weights() {
  if (std::exchange(has_weights_, true) || start_.checkpoint) return;
  for (const std::string& unmatched : training_.first_weights(center_.data()))
    log::warning(unmatched);
  training_.warm_start().apply_state(shard_state_);
}

void DirectoryStore::resume() {
  const auto& manifest = start_.checkpoint =
      checkpoints().load(variables_, center_.data(), shard_state_, training_.extras());
  if (!manifest) {
    if (!file_exists(directory().model_file())) return;
    throw InputError(
        fmt::format("{} has a model but no checkpoint to go on from; name another --run-dir, or "
                    "remove the model",
                    place()));
  }
  check_server_tables(training_.server_tables(), checkpoints(), *manifest);
  const auto changes =
      config::differences(with_larger_budget(manifest->settings, settings_), settings_, defaults_);
  if (!changes.empty() && !job_.accepts_changes && !stands_in_) {
    throw InputError(
        fmt::format("{} was trained with other settings: {}. Pass --resume to go on with the new "
                    "ones, or name another --run-dir",
                    place(), join(changes, "; ")));
  }
}

RowKeeper* DirectoryStore::rows() {
  if (!rows_ && !training_.server_tables().empty())
    rows_.emplace(training_, *claim_, start_.checkpoint);
  return rows_ ? &*rows_ : nullptr;
}

RunStore::Standing DirectoryStore::check() {
  if (claim_ == nullptr || claim_->is_held()) return Standing::kHeld;
  const std::string folder = place();
  const auto holder = FolderClaim::holder_of(folder);
  const bool is_ours = FolderClaim::identity_of(folder) == claim_->identity();
  if (is_ours && holder && holder->term > claim_->term() &&
      (holder->is_brief || holder->servers == servers_of(job_)))
    return Standing::kDeposed;
  // It may be halfway through its removal.
  std::this_thread::sleep_for(std::chrono::milliseconds(100));
  const bool is_remade = claim_->move_to(folder);
  if (!is_remade && !claim_->move_to(fmt::format("{}-displaced-{:08x}", folder, fresh_id() >> 32U)))
    throw Error(folder + " has been taken by another job");
  for (const char* each : {"/checkpoints", "/logs"}) make_folder(place() + each);
  claim_->publish(directory().config_file(), config_text_);
  if (is_open_) mark_open(true);
  return is_remade ? Standing::kRemade : Standing::kDisplaced;
}

void DirectoryStore::begin(std::uint64_t steps_done, std::uint64_t steps_left) {
  if (claim_ == nullptr) return;
  log::info(fmt::format(
      "the run is in {}; {} steps are done{}", place(), steps_done,
      steps_left == protocol::kNoBudget ? "" : fmt::format(" and {} to go", steps_left)));
  if (start_.already_finished) return;
  claim_->publish(directory().config_file(), config_text_);
  claim_->remove(directory().summary_file());
}

void DirectoryStore::rejoin() {
  if (claim_ == nullptr) return;
  if (!file_exists(directory().config_file()))
    claim_->publish(directory().config_file(), config_text_);
  const auto changes = config::differences(
      training_settings(config::load(directory().config_file())), settings_, defaults_);
  if (!changes.empty() && !stands_in_) {
    throw InputError(
        fmt::format("the job that is under way has other settings: {}. Restore them, or stop every "
                    "task and start again",
                    join(changes, "; ")));
  }
  if (!start_.already_finished) claim_->remove(directory().summary_file());
}

void DirectoryStore::mark_open(bool is_open) {
  is_open_ = is_open;
  if (claim_ == nullptr) return;
  if (is_open) downloads_.reset();
  if (!is_open) return claim_->remove(directory().servers_file());
  try {
    claim_->publish(directory().servers_file(), [&](const std::string& draft) {
      write_servers(draft, job_.servers().addresses);
    });
  } catch (const Error& failure) {
    log::warning(failure.what());
  }
}

void DirectoryStore::add_checkpoint(const Manifest& manifest) {
  if (claim_ == nullptr) return;
  Manifest whole = manifest;
  whole.settings = settings_;
  const auto add = [&](const std::vector<std::string>& row_files) {
    whole.row_files = row_files;
    if (rows() != nullptr) whole.row_step_offset = rows()->step_offset();
    added_ = checkpoints().add(*claim_, whole, variables_, center_.data(), metadata_, shard_state_,
                               training_.extras(), added_ == 0);
  };
  rows() != nullptr ? rows()->save(add) : add({});
}

void DirectoryStore::keep_checkpoint() {
  try {
    if (claim_ != nullptr) checkpoints().prune(*claim_, job_.settings.checkpoint.keep);
  } catch (const StoreFailure& failure) {
    log::warning(std::string("older checkpoints were not removed: ") + failure.what());
  }
}

void DirectoryStore::drop_checkpoint() {
  if (claim_ != nullptr) checkpoints().remove(*claim_, added_);
}

std::optional<std::int64_t> DirectoryStore::pin_checkpoint(std::uint64_t most_steps) {
  try {
    return claim_ != nullptr ? checkpoints().pin(*claim_, most_steps) : std::nullopt;
  } catch (const StoreFailure&) {
    return std::nullopt;
  }
}

void DirectoryStore::save_model() {
  if (claim_ == nullptr) return;
  Tensors tensors = tensors_in(variables_, center_.data());
  Metadata metadata = metadata_;
  add_extras(training_.extras(), tensors, metadata);
  add_aliases(metadata, tensors);
  claim_->publish(directory().model_file(), [&](const std::string& draft) {
    easgd::save_model(
        draft, tensors, metadata, training_.server_tables(),
        [&](std::size_t table, const auto& visit) { rows()->client().scan_weights(table, visit); });
  });
}

void DirectoryStore::save_summary(const Summary& summary) {
  if (claim_ == nullptr) return;
  claim_->give_up_reserve();
  claim_->publish(directory().summary_file(),
                  [&](const std::string& draft) { write_summary(draft, summary); });
}

std::string servers_of(const Job& job) {
  std::vector<std::string> texts;
  for (const Address& address : job.servers().addresses) texts.push_back(address.to_string());
  return join(texts, ",");
}

}  // namespace easgd::worker
