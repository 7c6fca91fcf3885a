#pragma once

#include "easgd/storage/run_directory.h"
#include "worker/chief/run_store.h"

namespace easgd::worker {

/// A run directory. Without one nothing is read or kept.
class DirectoryStore final : public RunStore {
 public:
  /// Reads the last checkpoint. Unless it stands in for the job's own chief, it makes the first
  /// weights at once, and refuses changed training settings if the job does not accept them. The
  /// training and the claim, which may be null, must outlive it. Throws InputError.
  DirectoryStore(Training& training, FolderClaim* claim, bool stands_in = false);

  std::string place() const override { return claim_ != nullptr ? claim_->folder() : ""; }
  RowKeeper* rows() override;
  Standing check() override;
  void make_first_weights() override;
  void begin(std::uint64_t steps_done, std::uint64_t steps_left) override;
  void rejoin() override;
  void mark_open(bool is_open) override;
  void add_checkpoint(const Manifest& manifest) override;
  void keep_checkpoint() override;
  void drop_checkpoint() override;
  std::optional<std::int64_t> pin_checkpoint(std::uint64_t most_steps) override;
  void save_model() override;
  void save_summary(const Summary& summary) override;

 private:
  void resume();
  RunDirectory directory() const { return RunDirectory(claim_->folder()); }
  Checkpoints checkpoints() const { return Checkpoints(directory().checkpoints()); }

  Training& training_;
  const Job& job_;
  FolderClaim* claim_;
  bool stands_in_;
  /// Until the servers have what the job starts from.
  std::optional<store::KeepDownloads> downloads_{std::in_place};
  bool has_weights_ = false;
  bool is_open_ = false;
  std::int64_t added_ = 0;
  std::vector<Variable> variables_;
  std::string config_text_;
  std::map<std::string, std::string> settings_;
  std::map<std::string, std::string> defaults_;  ///< The settings that stand at theirs.
  Metadata metadata_;
  std::optional<RowKeeper> rows_;  ///< Made when it is first asked for, since it connects.
};

/// A job's servers, as a claim on its run directory names them.
std::string servers_of(const Job& job);

}  // namespace easgd::worker
