#include "easgd/metrics/gauges.h"

#include <fmt/format.h>

#include <atomic>
#include <cmath>
#include <map>
#include <mutex>

#include "easgd/base/log.h"
#include "easgd/base/modules.h"
#include "easgd/base/process.h"
#include "easgd/error.h"
#include "easgd/metrics/http_module.h"

namespace easgd::gauges {
namespace {

struct Gauge {
  std::string help;
  double value = 0;
};

struct Board {
  std::atomic<int> endpoints{0};
  std::mutex mutex;
  std::map<std::string, Gauge, std::less<>> gauges;
};

Board& board() {
  static Board instance;
  return instance;
}

std::string exposition() {
  set("peak_resident_bytes", "The most memory that the process has had.", peak_resident_bytes());
  const std::lock_guard lock(board().mutex);
  std::string text;
  for (const auto& [name, gauge] : board().gauges) {
    if (!std::isfinite(gauge.value)) continue;
    text += fmt::format("# HELP easgd_{0} {1}\n# TYPE easgd_{0} {2}\neasgd_{0} {3}\n", name,
                        gauge.help, name.ends_with("_total") ? "counter" : "gauge", gauge.value);
  }
  return text;
}

}  // namespace

Endpoint::Endpoint(const std::optional<Address>& address) {
  if (!address) return;
  std::shared_ptr<void> server;
  const auto serve = reinterpret_cast<decltype(&easgd_serve_metrics)>(
      module_symbol("http", "easgd_serve_metrics"));
  const int port = serve(address->host.c_str(), address->port, exposition, server);
  if (port < 0) {
    throw InputError(fmt::format(
        "metrics.prometheus: cannot listen on {}; give a free port of this host, or 0 for any",
        address->to_string()));
  }
  ++board().endpoints;
  server_ = {server.get(), [server](void* /*unused*/) { --board().endpoints; }};
  log::info(fmt::format("Prometheus can scrape http://{}/metrics",
                        Address{address->host, static_cast<std::uint16_t>(port)}.to_string()));
}

bool are_served() { return board().endpoints > 0; }

void set_number(std::string_view name, std::string_view help, double value) {
  const std::lock_guard lock(board().mutex);
  auto found = board().gauges.find(name);
  if (found == board().gauges.end())
    found = board().gauges.emplace(name, Gauge{std::string(help)}).first;
  found->second.value = value;
}

}  // namespace easgd::gauges
