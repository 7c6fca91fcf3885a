#include "easgd/cluster/sources.h"

#include <fmt/core.h>

#include "easgd/base/text.h"

#include "easgd/config/reading.h"

namespace easgd {

std::vector<Address> parse_addresses(std::string_view text, char separator) {
  std::vector<Address> addresses;
  if (text.empty()) return addresses;
  for (const std::string& item : split(text, separator)) {
    addresses.push_back(Address::parse(trimmed(item)));
  }
  return addresses;
}

ClusterSpec parse_cluster_spec(std::string_view text) {
  ClusterSpec cluster;
  for (const std::string& job : split(text, ',')) {
    const std::vector<std::string> halves = split(job, '|');
    if (halves.size() != 2 || halves[1].empty()) {
      throw InputError(fmt::format(
          "\"{}\" is not a job; write them as ps|host:2222;host:2223,worker|host:2224", job));
    }
    cluster.add_job(trimmed(halves[0]), parse_addresses(halves[1], ';'));
  }
  return cluster;
}

ClusterSpec read_cluster(Options& root) {
  Options section = root.section("cluster");
  ClusterSpec cluster;
  for (const std::string& job : section.keys()) {
    if (!section.has(job)) continue;
    const std::string addresses = join(section.texts(job), ",");
    config::blame(section, job, [&] { cluster.add_job(job, parse_addresses(addresses)); });
  }
  return cluster;
}

}  // namespace easgd
