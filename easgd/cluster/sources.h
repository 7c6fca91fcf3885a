#pragma once

// The ways of writing a cluster down. Each throws InputError.

#include <optional>
#include <string_view>
#include <vector>

#include "easgd/cluster.h"
#include "easgd/options.h"

namespace easgd {

/// `host:port,host:port`, as in `--ps_hosts`.
std::vector<Address> parse_addresses(std::string_view text, char separator = ',');

/// `job|host:port;host:port,job2|host:port`, as in `--cluster_spec`.
ClusterSpec parse_cluster_spec(std::string_view text);

/// A config's `cluster`, which may be empty.
ClusterSpec read_cluster(Options& root);

struct TfConfig {
  ClusterSpec cluster;
  std::optional<Task> task;
};

/// The JSON of `TF_CONFIG`, with a list of addresses for each job.
TfConfig parse_tf_config(std::string_view text);

}  // namespace easgd
