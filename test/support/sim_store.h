#pragma once

#include <optional>

#include "worker/chief/run_store.h"

namespace easgd::test {

inline constexpr const char* kSimServers = "servers";

/// What a run directory would hold. It outlives every process.
struct SimDisk {
  struct Checkpoint {
    Manifest manifest;
    std::vector<float> center;
    std::map<std::string, std::vector<float>> shard_state;
  };

  std::vector<Checkpoint> checkpoints;
  std::optional<std::int64_t> pinned;
  std::optional<std::vector<float>> model;
  std::optional<Summary> summary;
  std::optional<FolderClaim::Holder> holder;
  std::uint64_t earlier_steps = 0;  ///< Taken in truth, by earlier jobs.
  bool is_open = false;
  bool is_full = false;  ///< No checkpoint can be added.
};

/// A chief's hold on a `SimDisk`.
class SimStore final : public worker::RunStore {
 public:
  SimStore(worker::Training& training, SimDisk& disk, bool stands_in)
      : RunStore(training), training_(training), disk_(disk) {
    start_.term = disk.holder ? disk.holder->term + 1 : 1;
    start_.run_id = 1;
    disk.holder = {.servers = kSimServers, .stands_in = stands_in, .term = start_.term};
    if (!disk.checkpoints.empty()) {
      start_.checkpoint = disk.checkpoints.back().manifest;
      std::ranges::copy(disk.checkpoints.back().center, center_.begin());
      for (const auto& [slot, values] : disk.checkpoints.back().shard_state)
        std::ranges::copy(values, shard_state_.at(slot).begin());
    }
    start_.already_finished =
        training.plan(start_.checkpoint.value_or(Manifest())).budget_steps == 0 && disk.model &&
        disk.summary && disk.summary->outcome == protocol::Outcome::kFinished;
    start_.was_left_open = disk.is_open;
    start_.pinned = disk.pinned;
  }

  std::string place() const override { return "the disk"; }
  Standing check() override {
    return disk_.holder->term == start_.term ? Standing::kHeld : Standing::kDeposed;
  }
  void make_first_weights() override {
    if (!start_.checkpoint) training_.first_weights(center_.data());
  }
  void begin(std::uint64_t /*steps_done*/, std::uint64_t /*steps_left*/) override { rejoin(); }
  void rejoin() override {
    if (!start_.already_finished) held().summary.reset();
  }
  void mark_open(bool is_open) override { held().is_open = is_open; }
  void add_checkpoint(const Manifest& manifest) override {
    if (held().is_full) throw Error("the disk is full");
    disk_.checkpoints.push_back({manifest, {center_.begin(), center_.end()}});
    for (const auto& [slot, values] : shard_state_)
      disk_.checkpoints.back().shard_state[slot].assign(values.begin(), values.end());
  }
  void keep_checkpoint() override { held(); }
  void drop_checkpoint() override { held().checkpoints.pop_back(); }
  std::optional<std::int64_t> pin_checkpoint(std::uint64_t most_steps) override {
    for (std::size_t number = 0; number < disk_.checkpoints.size(); ++number) {
      if (disk_.checkpoints[number].manifest.work.steps <= most_steps) held().pinned = number;
    }
    return disk_.pinned;
  }
  void save_model() override { held().model.emplace(center_.begin(), center_.end()); }
  void save_summary(const Summary& summary) override { held().summary = summary; }
  void release() {
    if (check() == Standing::kHeld) disk_.holder->is_released = true;
  }

 private:
  SimDisk& held() {
    if (check() != Standing::kHeld) throw ClaimLost("the disk has another holder");
    return disk_;
  }

  worker::Training& training_;
  SimDisk& disk_;
};

}  // namespace easgd::test
