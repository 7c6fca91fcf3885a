#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "easgd/variables.h"
#include "easgd/variables/placement.h"

namespace easgd {

inline bool is_frozen(const Variable& variable) {
  return variable.options.policy == Policy::kFrozen;
}

/// A model's variables with their centers placed. A shard's center is its pieces, end to end.
/// Frozen variables come last, uncut, and do not count when the rest is balanced.
class Layout {
 public:
  Layout(const VariableRegistry& registry, const PlacementPolicy& policy, std::size_t shards);
  /// With the tasks that hold the shards, which are otherwise taken to be the `ps` job.
  Layout(const VariableRegistry& registry, const PlacementPolicy& policy,
         const std::vector<Task>& servers);

  const std::vector<Variable>& variables() const { return variables_; }
  std::size_t arena_size() const { return arena_size_; }
  /// Weights in all variables, without the arena's padding.
  std::size_t size() const;

  std::size_t shard_count() const { return pieces_.size(); }
  const std::vector<Piece>& pieces(std::size_t shard) const { return pieces_[shard]; }
  std::size_t shard_size(std::size_t shard) const;
  /// Within that.
  std::size_t frozen_size(std::size_t shard) const;
  DeviceSpec shard_device(std::size_t shard) const;
  std::vector<std::string> center_devices(std::size_t variable) const;

  /// Equal for two processes exactly when they cut the same variables the same way.
  std::uint64_t hash() const;
  /// A line for each variable, as `log_device_placement` shows it.
  std::vector<std::string> describe() const;

 private:
  std::size_t size_on(std::size_t shard, std::size_t variable) const;

  std::vector<Variable> variables_;
  std::size_t arena_size_;
  std::vector<std::vector<Piece>> pieces_;
  std::vector<Task> servers_;
};

}  // namespace easgd
