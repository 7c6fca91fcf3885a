#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "easgd/base/time.h"
#include "easgd/cluster.h"
#include "easgd/config/metrics_settings.h"
#include "easgd/options.h"
#include "easgd/sync/settings.h"
#include "easgd/transport/emulated_link.h"
#include "easgd/variables/placement.h"
#include "kernels/gpu_module.h"

namespace easgd {

struct TrainSettings {
  int batch_size = 0;  ///< For each of `devices`.
  std::optional<double> epochs;
  std::optional<std::uint64_t> steps;
  std::uint64_t seed = 0;
  std::vector<DeviceSpec> devices;              ///< None for `auto`; several are GPUs with indices.
  std::string device_key = "device";            ///< The key that gave them.
  std::optional<kernels::Precision> precision;  ///< Unset for `auto`.
  std::optional<int> threads;                   ///< Unset for `auto`.
  bool chief_trains = false;
  bool deterministic = false;

  /// A worker's whole batch, which is the same if it has to fall back to the CPU.
  int samples_a_step() const { return batch_size * std::max(1, static_cast<int>(devices.size())); }
};

struct PlacementSettings {
  PlacementPolicy policy;
  bool allow_soft_placement = true;
  bool keep_data_on_device = true;
  bool log_device_placement = false;
};

struct CheckpointSettings {
  Duration interval{};
  std::optional<std::uint64_t> every_steps;
  std::size_t keep = 0;
  std::string best;  ///< The metric by which the best model is kept, "auto" or "none".
};

struct NetworkSettings {
  Duration timeout{};
  Duration linger{};
  Duration lease{};
  bool insecure = false;
  bool shared_memory = true;
  std::optional<std::string> secret_file;
  std::optional<std::string> listen;  ///< A host, or a host and a port.
  std::string job_name;
  std::optional<Emulation> emulate;

  /// For a wait that a dead peer's lease may hold up.
  Duration patience() const { return timeout + lease; }
};

/// The sections of a config that every role understands. Workers read `model`, `data`, `optimizer`,
/// `plugins` and `train.init_from` themselves, so a server needs to know nothing of those.
struct Settings {
  ElasticSettings elastic;
  TrainSettings train;
  PlacementSettings placement;
  CheckpointSettings checkpoint;
  NetworkSettings network;
  MetricsSettings metrics;
  std::optional<std::string> run_dir;
};

/// `cluster` serves to explain an address given as a device. Throws InputError.
Settings read_settings(Options& root, const ClusterSpec& cluster);

}  // namespace easgd
