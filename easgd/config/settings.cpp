#include "easgd/config/settings.h"

#include <fmt/format.h>

#include <charconv>
#include <cmath>
#include <map>
#include <set>

#include "easgd/base/config_reading.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

constexpr double kYearSeconds = 365 * 24 * 3600;

Duration read_seconds(Options& options, std::string_view key, double least, double fallback) {
  return from_seconds(options.number(key, {.low = least, .high = kYearSeconds}, fallback));
}

DeviceSpec read_device(Options& options, const char* key, const std::string& text,
                       const ClusterSpec& cluster) {
  DeviceSpec device = config::blame(options, key, [&] { return cluster.parse_device(text); });
  if (device.device_type && device.device_type != "CPU" && device.device_type != "GPU") {
    options.fail(key, fmt::format("a worker cannot run on a {}; write auto, /cpu:0 or /gpu:0",
                                  *device.device_type));
  }
  return device;
}

std::vector<DeviceSpec> read_group(Options& options, const ClusterSpec& cluster) {
  std::vector<DeviceSpec> devices;
  std::set<int> indices;
  for (const std::string& text : options.texts("devices")) {
    const DeviceSpec& device = devices.emplace_back(read_device(options, "devices", text, cluster));
    if (device.device_type == "GPU" && device.device_index) indices.insert(*device.device_index);
  }
  if (devices.empty() || devices.size() > 64 ||
      (devices.size() > 1 && indices.size() != devices.size())) {
    options.fail("devices", "list up to 64 different GPUs, such as [/gpu:0, /gpu:1]");
  }
  return devices;
}

TrainSettings read_train(Options options, const ClusterSpec& cluster) {
  TrainSettings train;
  train.batch_size = static_cast<int>(options.integer("batch_size", {1, 1 << 20}, 128));
  if (options.has("epochs")) train.epochs = options.number("epochs", {0, 1e6, true});
  if (options.has("steps")) train.steps = options.integer("steps", {1, 1e12});
  train.seed = options.integer("seed", Range::at_least(0), 1);
  if (!config::is_auto(options, "device")) {
    train.devices = {read_device(options, "device", join(options.texts("device"), ","), cluster)};
  }
  if (options.has("devices")) {
    if (!train.devices.empty())
      options.fail("devices", "train.device is also set; keep one of them");
    train.devices = read_group(options, cluster);
    train.device_key = "devices";
  }
  if (!config::is_auto(options, "threads")) {
    train.threads = config::or_words("auto", [&] { return options.integer("threads", {1, 1024}); });
  }
  const std::string precision =
      options.choice("precision", {"auto", "fp32", "tf32", "bf16"}, "auto");
  if (precision == "fp32") train.precision = kernels::Precision::kFp32;
  if (precision == "tf32") train.precision = kernels::Precision::kTf32;
  if (precision == "bf16") train.precision = kernels::Precision::kBf16;
  train.chief_trains = options.flag("chief_trains", false);
  train.deterministic = options.flag("deterministic", false);
  options.has("init_from");
  return train;
}

Partitioner read_partitioner(Options options) {
  const bool fixed = options.choice("type", {"fixed_size", "min_max"}) == "fixed_size";
  const std::int64_t parts = options.integer(fixed ? "num_shards" : "max_partitions", {1, 65536});
  const auto axis = static_cast<std::size_t>(options.integer("axis", Range::at_least(0), 0));
  if (fixed) return Partitioner::fixed_size(parts, axis);
  return Partitioner::min_max(parts, axis, options.integer("min_slice_size", {1, 1e15}, 262144));
}

PlacementSettings read_placement(Options options) {
  PlacementSettings placement;
  const std::string strategy =
      options.choice("strategy", {"balanced", "round_robin", "greedy"}, "balanced");
  placement.policy.strategy = strategy == "balanced" ? PlacementStrategy::kBalanced
                              : strategy == "greedy" ? PlacementStrategy::kGreedy
                                                     : PlacementStrategy::kRoundRobin;
  if (options.has("partitioner")) {
    placement.policy.partitioner = read_partitioner(options.section("partitioner"));
    if (strategy == "balanced") {
      options.fail("partitioner",
                   "balanced placement makes its own cuts; remove this, or set placement.strategy "
                   "to round_robin or greedy");
    }
  }
  placement.allow_soft_placement = options.flag("allow_soft_placement", true);
  placement.keep_data_on_device = options.flag("keep_data_on_device", true);
  placement.log_device_placement = options.flag("log_device_placement", false);
  return placement;
}

/// A number and one of `units`, in any letter case. Nothing if it is not that.
std::optional<double> read_quantity(Options& options, const char* key,
                                    const std::map<std::string, double>& units) {
  const std::string text = trimmed(options.text(key));
  double number = 0;
  const auto [end, failure] = std::from_chars(text.data(), text.data() + text.size(), number);
  const auto unit = units.find(lower_case(trimmed(end)));
  if (failure != std::errc() || unit == units.end() || !std::isfinite(number)) return std::nullopt;
  return number * unit->second;
}

Emulation read_emulation(Options options) {
  Emulation emulation;
  if (options.has("bandwidth") && !options.is("bandwidth", "unlimited")) {
    std::map<std::string, double> units;
    for (const auto& [prefix, size] : {std::pair{"k", 1e3}, {"m", 1e6}, {"g", 1e9}}) {
      for (const char* unit : {"bit", "bit/s", "bps"}) units[std::string(prefix) + unit] = size;
    }
    emulation.bits_a_second = read_quantity(options, "bandwidth", units).value_or(0);
    // MBps and GBps are bytes.
    if (emulation.bits_a_second < 1e5 || options.text("bandwidth").ends_with("Bps"))
      options.fail("bandwidth", "write bits a second from 100kbit up, such as 100Mbit or 1Gbit");
  }
  if (options.has("delay")) {
    const auto seconds =
        options.is("delay", "0")
            ? 0
            : read_quantity(options, "delay", {{"us", 1e-6}, {"ms", 1e-3}, {"s", 1}});
    if (!seconds || *seconds < 0 || *seconds > 2)
      options.fail("delay", "write the time one way, up to 2s, such as 20ms");
    emulation.delay = from_seconds(*seconds);
  }
  return emulation;
}

}  // namespace

Settings read_settings(Options& root, const ClusterSpec& cluster) {
  for (const char* read_elsewhere :
       {"cluster", "model", "data", "optimizer", "plugins", "script"}) {
    root.has(read_elsewhere);
  }
  Settings settings;
  settings.elastic = read_elastic(root.section("elastic"));
  settings.train = read_train(root.section("train"), cluster);
  settings.placement = read_placement(root.section("placement"));

  Options checkpoint = root.section("checkpoint");
  settings.checkpoint.interval = read_seconds(checkpoint, "every_seconds", 0.1, 60);
  if (checkpoint.has("every_steps")) {
    settings.checkpoint.every_steps = checkpoint.integer("every_steps", Range::at_least(1));
  }
  settings.checkpoint.keep = checkpoint.integer("keep", Range::at_least(1), 5);

  settings.checkpoint.best =
      checkpoint.choice("best", {"auto", "loss", "accuracy", "auc", "none"}, "auto");

  Options network = root.section("network");
  settings.network.timeout = read_seconds(network, "timeout_seconds", 1, 300);
  settings.network.linger = read_seconds(network, "linger_seconds", 0, 60);
  settings.network.lease = read_seconds(network, "lease_seconds", 1, 10);
  settings.network.insecure = network.flag("insecure", false);
  settings.network.shared_memory = network.flag("shared_memory", true);
  if (network.has("secret_file")) settings.network.secret_file = network.path("secret_file");
  if (network.has("listen")) settings.network.listen = network.text("listen");
  if (network.has("job_name")) settings.network.job_name = network.text("job_name");
  if (settings.network.job_name.size() > 200) network.fail("job_name", "is over 200 bytes long");

  if (network.has("emulate")) settings.network.emulate = read_emulation(network.section("emulate"));
  settings.metrics = read_metrics(root.section("metrics"));

  if (settings.elastic.has_auto_period && settings.train.deterministic) {
    root.section("elastic").fail("communication_period",
                                 "auto follows the clock, so train.deterministic needs a number");
  }
  if (settings.elastic.algorithm().has_clocked_rounds && settings.train.deterministic) {
    root.section("elastic").fail(
        "algorithm",
        "its rounds follow the clock, so train.deterministic needs another, such as diloco");
  }
  if (root.has("run_dir")) settings.run_dir = root.path("run_dir");
  store::set_patience(settings.network.timeout);
  root.reject_unknown();
  return settings;
}

}  // namespace easgd
