#pragma once

#include <optional>
#include <string>
#include <vector>

#include "easgd/cluster.h"

namespace easgd {

inline constexpr int kMaxServers = 256;
inline constexpr int kMaxTrainers = 4096;

/// Who does what in a cluster.
struct Roles {
  /// A `chief` or `master` leads, or else the first worker. Every job but those, `ps` and
  /// `evaluator` trains. Throws InputError.
  Roles(const ClusterSpec& cluster, bool chief_trains);

  std::optional<std::size_t> rank_of(const Task& task) const;

  std::vector<Task> servers;
  std::vector<Task> trainers;  ///< By rank.
  Task chief;
};

/// "worker-3", for logs and files.
std::string short_name(const Task& task);

}  // namespace easgd
