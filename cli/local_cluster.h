#pragma once

#include <optional>
#include <string>
#include <vector>

#include "cli/children.h"
#include "cli/reception.h"

namespace easgd::cli {

/// The children write to a pipe, whatever the launcher writes to.
bool hides_score_lines(const Job& job);

/// The processes of `easgd train`. Servers inherit sockets that already listen, so that nobody can
/// take their ports in between, nor while they restart. Every call may throw InputError.
class LocalCluster {
 public:
  /// Both must outlive it.
  LocalCluster(const Flags& flags, const Job& job);

  std::size_t workers() const;
  /// To the next worker. Those of a job with guests cannot tell that they share a host.
  void give_gpu(int index) { gpus_.push_back(index); }
  /// Once the run's config has been written. They hold while this lives.
  std::vector<Launch> launches(const RunDirectory& run);
  const Address& first_server() const { return servers_.front(); }
  std::optional<std::string> line_to_paste() const;

 private:
  std::string config_file(const RunDirectory& run) const;
  std::string tf_config(const Task& task) const;
  Launch own_launch(const RunDirectory& run, const Task& task) const;
  Launch trainer_launch(const RunDirectory& run, const Task& task, std::size_t rank) const;

  const Flags& flags_;
  const Job& job_;
  std::optional<Reception> reception_;
  std::vector<Descriptor> sockets_;  ///< Without a reception. The servers' come first.
  std::vector<Address> servers_;
  ClusterSpec cluster_;  ///< Without a reception.
  std::vector<int> gpus_;
};

}  // namespace easgd::cli
