#include "ps/server.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "easgd/base/limits.h"
#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"
#include "easgd/config/plugins.h"
#include "easgd/job/end_watch.h"
#include "easgd/metrics/gauges.h"
#include "easgd/optimizers/built_in.h"
#include "easgd/transport/listen.h"

namespace easgd::ps {
namespace {

using namespace std::chrono_literals;
using protocol::Outcome;

constexpr Duration kCheckInterval = 50ms;

/// Says in the log whom the shard waits for, once that has lasted a while.
class WaitNotice {
 public:
  void update(const std::string& awaited, Instant now) {
    if (awaited.empty()) due_ = now + 5s;
    if (now < due_) return;
    log::info("waiting for " + awaited);
    due_ = now + 15s;
  }

 private:
  Instant due_ = Clock::now() + 5s;
};

/// Writes a warning once in a while, however often its cause recurs.
class Warnings {
 public:
  void write(const std::string& warning, Instant now) {
    constexpr std::size_t kMostInAWhile = 100;
    if (now > forget_at_) recent_.clear();
    if (recent_.empty()) forget_at_ = now + 30s;
    if (recent_.size() < kMostInAWhile && recent_.insert(warning).second)
      log::warning(printable(warning));
  }

 private:
  std::set<std::string> recent_;
  Instant forget_at_;
};

/// Plug-ins are loaded only once a table needs one, and only those that this task's config names.
OptimizerMaker optimizer_maker(const Options& config, const OptimizerRegistry* given) {
  return [config, given, own = std::make_shared<Registries>()](const std::string& json) {
    Options section = Options::parse(json, "a table's optimizer");
    const std::string name = section.text("name");
    const OptimizerRegistry& registry = given != nullptr ? *given : own->optimizers;
    const auto is_known = [&] { return std::ranges::count(registry.names(), name) > 0; };
    if (own->optimizers.names().empty()) register_built_in_optimizers(own->optimizers);
    if (!is_known() && given == nullptr) load_plugins(config, *own);
    if (is_known()) return make_optimizer(registry, section);
    throw InputError(fmt::format(
        "it lacks the optimizer {} of a table; give the servers a config whose `plugins` has it",
        in_quotes(name)));
  };
}

void publish_load(const Shard& shard, const protocol::RowLoad& rows) {
  const protocol::ShardLoad& load = shard.load();
  gauges::set("shard_requests_total", "Requests that the shard has served.", load.requests);
  gauges::set("shard_repeats_total", "Requests that came again.", load.repeats);
  gauges::set("shard_refusals_total", "Requests with weights beyond the limit.", load.refusals);
  gauges::set("shard_served_bytes_total", "Tensor bytes of the served requests.", load.bytes);
  gauges::set("shard_center_bytes", "The shard's part of the center.", load.center_bytes);
  gauges::set("shard_filled", "1 while the shard holds its part.", shard.is_filled() ? 1 : 0);
  if (rows.state == protocol::RowState::kUnset) return;
  gauges::set("shard_rows", "The server's own rows of server tables.", rows.rows);
  gauges::set("shard_row_bytes", "The memory of its rows, and of its copy of another's.",
              rows.bytes);
}

}  // namespace

ServerOptions server_options(const Job& job, const OptimizerRegistry* optimizers) {
  const auto& servers = job.roles.servers;
  const auto own = std::find(servers.begin(), servers.end(), job.task);
  const NetworkSettings& network = job.settings.network;
  const ShardOptions shard{.index = static_cast<std::uint32_t>(
                               job.task.job == "ps" ? job.task.index : own - servers.begin()),
                           .count = static_cast<std::uint32_t>(servers.size()),
                           .shard_incarnation = fresh_id(),
                           .timeout = network.timeout,
                           .linger = network.linger,
                           .lease = network.lease,
                           .max_center_bytes = physical_memory_bytes(),
                           .job_name = network.job_name};
  RowServiceOptions rows{.make_optimizer = optimizer_maker(job.config, optimizers),
                         .max_bytes = shard.max_center_bytes / 10 * 9};
  if (servers.size() > 1) rows.addresses = job.servers().addresses;
  // Beyond 8 threads, the one that does the arithmetic could not keep up.
  return {shard,
          {.io_threads = std::clamp(usable_cores() / 2, 1, 8),
           .shared_incarnation =
               network.shared_memory ? std::optional(shard.shard_incarnation) : std::nullopt,
           .emulation = network.emulate},
          [watch = EndWatch(job)] { return watch.has_finished(); },
          rows};
}  // NOLINT(clang-analyzer-cplusplus.NewDeleteLeaks): It loses track of a std::function.

Descriptor listen_as(const Job& job, const Secret& secret, Descriptor inherited) {
  const Address address = job.listening_address();
  if (!address.is_loopback() && !secret && !job.settings.network.insecure) {
    throw InputError(fmt::format(
        "{} is beyond loopback, and anyone who reaches it could read or change the model. Run "
        "`easgd keygen -o job.secret` and give every task --set network.secret_file=job.secret, or "
        "on a network that you trust, set network.insecure: true",
        address.to_string()));
  }
  Descriptor socket = inherited ? std::move(inherited) : listen_on(address);
  log::info(fmt::format("{} is listening on {}{}", job.task.device().to_string(),
                        address_of(socket).to_string(),
                        secret ? ", for holders of the job's secret" : ""));
  return socket;
}

Shard::End serve(const ServerOptions& options, Descriptor socket, const Secret& secret,
                 const std::stop_token& abandon, const std::stop_token& unneeded) {
  Shard shard(options.shard, Clock::now());
  Listener listener(std::move(socket), secret, options.listener);
  RowService rows(options.rows, {options.shard.index, options.shard.shard_incarnation,
                                 options.shard.lease, secret});
  ShardEffects effects;
  Warnings warnings;
  std::uint64_t peak_bytes = 0;
  Instant awake_at = Clock::now();
  const auto look_at_clock = [&] {
    const Instant now = Clock::now();
    if (now - awake_at > kSuspension) shard.wake(now, now - awake_at);
    return awake_at = now;
  };
  const auto carry_out = [&](Instant now) {
    rows.follow(shard.generation());
    for (auto& [route, each] : effects.messages) {
      if (auto* status = std::get_if<protocol::Status>(&each)) {
        status->load.peak_resident_bytes = peak_bytes;
        status->load.rows = rows.load();
      }
      listener.send(route, std::move(each));
    }
    for (const std::string& note : effects.notes) log::info(note);
    for (const std::string& warning : effects.warnings) warnings.write(warning, now);
    effects.messages.clear();
    effects.notes.clear();
    effects.warnings.clear();
  };
  const Listener::Handler answer = [&](protocol::Message message, const Route& from) {
    const Instant now = look_at_clock();
    if (const auto* request = std::get_if<protocol::RowRequest>(&message))
      return listener.send(from, rows.answer(*request, now));
    shard.receive(std::move(message), from, now, effects);
    carry_out(now);
  };

  WaitNotice notice;
  for (Instant next_check, next_look; !abandon.stop_requested();) {
    listener.serve(std::min(kCheckInterval, shard.next_deadline() - Clock::now()), answer);
    const Instant now = look_at_clock();
    if (now < std::min(next_check, shard.next_deadline())) continue;
    next_check = now + kCheckInterval;
    for (const Route& route : listener.take_closed()) shard.disconnect(route);
    shard.tick(now, effects);
    rows.tick(now);
    for (const std::string& warning : rows.take_warnings()) warnings.write(warning, now);
    carry_out(now);
    peak_bytes = peak_resident_bytes();
    if (gauges::are_served()) publish_load(shard, rows.load());
    if (stop_requested()) shard.interrupt(now);
    if (const auto end = shard.end(now)) {
      log::info(fmt::format("served {} requests; peak memory {}", shard.load().requests,
                            format_bytes(static_cast<double>(peak_bytes))));
      return *end;
    }
    if (options.has_finished && shard.is_unled(now) && shard.phase() < protocol::Phase::kSaved &&
        now >= next_look) {
      if (options.has_finished()) return {Outcome::kFinished};
      next_look = now + 1s;
    }
    if (unneeded.stop_requested() && shard.phase() == protocol::Phase::kEmpty) break;
    notice.update(shard.awaited(now), now);
  }
  return {Outcome::kInterrupted};
}

ExitCode run_server(const Job& job, Descriptor inherited, const Door::Options& door) {
  if (job.is_over()) return ExitCode::kFinished;
  const Secret secret = job.secret();
  const gauges::Endpoint endpoint(job.metrics_address());
  ServerOptions options = server_options(job);
  options.shard.door = door;
  const Shard::End end = serve(options, listen_as(job, secret, std::move(inherited)), secret);
  if (end.outcome == Outcome::kInterrupted) {
    log::info(stop_requested() ? "stopped" : "the job was interrupted");
    return stop_exit_code();
  }
  if (end.outcome != Outcome::kFinished)
    throw Error(protocol::kJobFailed + printable(end.reason), protocol::exit_code(end.outcome));
  log::info("the job has finished");
  return ExitCode::kFinished;
}

}  // namespace easgd::ps
