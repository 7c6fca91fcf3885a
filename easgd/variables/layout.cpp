#include "easgd/variables/layout.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "easgd/base/text.h"

namespace easgd {

Layout::Layout(const VariableRegistry& registry, const PlacementPolicy& policy, std::size_t shards)
    : variables_(registry.variables()), arena_size_(registry.arena_size()), pieces_(shards) {
  for (const bool frozen : {false, true}) {
    std::vector<TensorToPlace> tensors;
    std::vector<std::size_t> indices;
    for (std::size_t index = 0; index < variables_.size(); ++index) {
      const Variable& variable = variables_[index];
      if (is_frozen(variable) != frozen) continue;
      indices.push_back(index);
      tensors.push_back({variable.shape, frozen ? std::nullopt : variable.options.partitioner,
                         sizeof(float), variable.options.policy == Policy::kByRows});
    }
    for (Piece piece :
         place(tensors, frozen ? PlacementPolicy{PlacementStrategy::kGreedy} : policy, shards)) {
      piece.variable = indices[piece.variable];
      pieces_[piece.shard].push_back(piece);
    }
  }
}

Layout::Layout(const VariableRegistry& registry, const PlacementPolicy& policy,
               const std::vector<Task>& servers)
    : Layout(registry, policy, servers.size()) {
  servers_ = servers;
}

std::size_t Layout::size() const {
  std::size_t total = 0;
  for (const Variable& variable : variables_) total += variable.size;
  return total;
}

std::size_t Layout::shard_size(std::size_t shard) const {
  std::size_t total = 0;
  for (const Piece& piece : pieces_[shard]) total += piece.size();
  return total;
}

std::size_t Layout::frozen_size(std::size_t shard) const {
  std::size_t total = 0;
  for (const Piece& piece : pieces_[shard])
    total += is_frozen(variables_[piece.variable]) ? piece.size() : 0;
  return total;
}

DeviceSpec Layout::shard_device(std::size_t shard) const {
  const Task server = servers_.empty() ? Task{"ps", static_cast<int>(shard)} : servers_[shard];
  return server.device().merged_with({.device_type = "CPU", .device_index = 0});
}

std::size_t Layout::size_on(std::size_t shard, std::size_t variable) const {
  std::size_t total = 0;
  for (const Piece& piece : pieces_[shard]) total += piece.variable == variable ? piece.size() : 0;
  return total;
}

std::vector<std::string> Layout::center_devices(std::size_t variable) const {
  std::vector<std::string> devices;
  for (std::size_t shard = 0; shard < shard_count(); ++shard) {
    if (size_on(shard, variable) > 0) devices.push_back(shard_device(shard).to_string());
  }
  return devices;
}

std::uint64_t Layout::hash() const {
  std::string text;
  for (const Variable& v : variables_) {
    text += fmt::format("{} {} {}\n", v.name, format_shape(v.shape), v.options.channels_last);
  }
  for (const auto& shard : pieces_) {
    for (const Piece& p : shard) {
      text += fmt::format("{} {} {} {} {} {}\n", p.shard, p.variable, p.begin, p.run_length, p.runs,
                          p.stride);
    }
  }
  return XXH64(text.data(), text.size(), 0);
}

std::vector<std::string> Layout::describe() const {
  std::vector<std::string> lines;
  for (std::size_t index = 0; index < variables_.size(); ++index) {
    std::vector<std::string> centers;
    for (std::size_t shard = 0; shard < shard_count(); ++shard) {
      const std::size_t bytes = size_on(shard, index) * sizeof(float);
      if (bytes == 0) continue;
      centers.push_back(fmt::format("{} ({})", shard_device(shard).to_string(),
                                    format_bytes(static_cast<double>(bytes))));
    }
    const Variable& variable = variables_[index];
    lines.push_back(fmt::format("{} {}: local on {}, center on {}", variable.name,
                                format_shape(variable.shape), variable.local_device.to_string(),
                                join(centers)));
  }
  return lines;
}

}  // namespace easgd
