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

/// A job's addresses, in order.
std::vector<std::string> addresses_of(const ClusterSpec& cluster, const std::string& job);
/// As a config and `TF_CONFIG` have it.
std::string cluster_json(const ClusterSpec& cluster);

/// A config's `cluster`, which may be empty.
ClusterSpec read_cluster(Options& root);

/// A cluster as one task is told of it.
struct ClusterDescription {
  ClusterSpec cluster;  ///< The jobs that are listed in full.
  std::optional<Task> task;
  /// Any number of workers may come, and other jobs may be left out: Kubeflow's dynamic form.
  bool partial = false;
  std::optional<Address> own_address;  ///< Where `cluster` may lack it.
  std::vector<Task> servers_beside;    ///< That this task is to start too.
};

/// The JSON of `TF_CONFIG`. A job is a list of addresses, or a map from indices to addresses.
ClusterDescription parse_tf_config(std::string_view text);

/// Such JSON, for one task of a whole cluster.
std::string tf_config_of(const ClusterSpec& cluster, const Task& task);

}  // namespace easgd
