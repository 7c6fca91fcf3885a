#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "easgd/elastic_average_optimizer.h"

namespace easgd::test {

/// Workers that use the public optimizer, and two real shards, all in this process.
class Team {
 public:
  /// `options.config` is in block style, and gains the cluster.
  Team(int workers, const std::string& inner, const VariableRegistry& variables,
       ElasticOptions options, int timeout_seconds = 60);

  ElasticAverageOptimizer& operator[](std::size_t rank) { return *workers_.at(rank); }
  std::size_t size() const { return workers_.size(); }
  /// Runs `work` for each worker on a thread of its own, and rethrows what any throws.
  void together(const std::function<void(ElasticAverageOptimizer&)>& work);

 private:
  std::vector<std::jthread> servers_;
  std::vector<std::unique_ptr<ElasticAverageOptimizer>> workers_;
};

}  // namespace easgd::test
