#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace easgd {

/// Where a process listens. An address is never a device: see `DeviceSpec`.
struct Address {
  std::string host;
  std::uint16_t port = 0;

  /// Reads `host:port` or `[v6]:port`. Throws InputError.
  static Address parse(std::string_view text);
  std::string to_string() const;
  bool is_loopback() const;
  bool is_v6() const { return host.find(':') != std::string::npos; }
  bool operator==(const Address&) const = default;
};

/// A device string such as `/job:worker/task:3/device:GPU:1`, with TensorFlow's grammar.
struct DeviceSpec {
  std::optional<std::string> job;
  std::optional<int> replica;
  std::optional<int> task;
  std::optional<std::string> device_type;
  std::optional<int> device_index;

  /// Throws InputError, also for strings that TensorFlow parses but cannot run.
  static DeviceSpec parse(std::string_view text);
  std::string to_string() const;
  /// This spec, with each part that `inner` sets replaced.
  DeviceSpec merged_with(const DeviceSpec& inner) const;
  bool operator==(const DeviceSpec&) const = default;
};

/// One process of a cluster.
struct Task {
  std::string job;
  int index = 0;

  /// `/job:JOB/task:INDEX`
  DeviceSpec device() const;
  bool operator==(const Task&) const = default;
};

/// Jobs, and the address of each of their tasks.
class ClusterSpec {
 public:
  /// Throws InputError for a bad or repeated job name, or an address that the job repeats.
  void add_job(const std::string& job, const std::vector<Address>& addresses);

  bool empty() const { return jobs_.empty(); }
  /// The jobs that have tasks, sorted by name.
  std::vector<std::string> jobs() const;
  /// In index order; none for an unknown job.
  std::vector<Task> tasks(const std::string& job) const;
  /// Throws InputError if the cluster has no such task.
  const Address& address(const Task& task) const;
  std::optional<Task> find(const Address& address) const;

  /// Parses a device string. Given addresses instead, it throws an InputError that names the
  /// device strings which this cluster has for them.
  DeviceSpec parse_device(std::string_view text) const;

 private:
  std::map<std::string, std::vector<Address>> jobs_;
};

}  // namespace easgd
