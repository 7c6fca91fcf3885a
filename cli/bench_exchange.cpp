#include <fmt/format.h>

#include <algorithm>
#include <cmath>

#include "cli/children.h"
#include "cli/commands.h"
#include "easgd/base/limits.h"
#include "easgd/base/process.h"
#include "easgd/client/elastic_client.h"
#include "easgd/config/document.h"
#include "easgd/metrics/timings.h"
#include "easgd/sync/settings.h"
#include "easgd/transport/listen.h"

namespace easgd::cli {
namespace {

using protocol::Operation;
using protocol::Phase;

constexpr Duration kTimeout = std::chrono::seconds(60);
constexpr double kMebibyte = 1 << 20;

Address start_server(Children& children, int workers, bool shares_memory) {
  const Descriptor socket = listen_on({"127.0.0.1", 0});
  Address address = address_of(socket);
  std::string hosts;  // Names only: workers do not listen.
  for (int i = 1; i <= workers; ++i) hosts += fmt::format("{}127.0.0.2:{}", i > 1 ? "," : "", i);
  children.start(
      {"ps-0",
       {program_path("easgd-ps"), "/dev/null", "--quiet", "--set=network.lease_seconds=60",
        "--task-index=0", "--ps-hosts=" + address.to_string(), "--worker-hosts=" + hosts,
        fmt::format("--set=network.shared_memory={}", shares_memory),
        fmt::format("--listen-fd={}", socket.get())},
       socket.get()});
  return address;
}

/// Applies an exchange as it arrives, which a worker leaves to its next step.
constexpr sync::WorkerHalf kSubtractAtOnce{
    .receive = [](const sync::LocalRun& run, const sync::Codec& codec, const float* reply,
                  const protocol::Method&) { codec.decode(reply, run.values, run.count, -1); },
    .leave_out = [](const sync::LocalRun& /*run*/) {}};

/// Likewise, where the weights become the center.
void take_center_at_once(const sync::LocalRun& run, const sync::Codec& codec, const float* reply,
                         const protocol::Method& /*method*/) {
  codec.decode(reply, run.center_copy, run.count, 0);
  std::copy_n(run.center_copy, run.count, run.values);
}

/// A client and the weights that it exchanges.
struct Peer {
  Peer(std::uint32_t rank, int workers, const Layout& layout, const Address& server, float value)
      : weights(layout.arena_size(), value),
        client({.sender = {rank, fresh_id()},
                .trainers = static_cast<std::uint32_t>(workers),
                .timeout = kTimeout,
                .lease = kTimeout},
               layout, {{server}, Secret::find({})}) {}

  void announce(std::uint64_t generation, Phase phase) {
    client.announce({.generation = generation,
                     .directive = {.phase = phase, .budget_steps = 1},
                     .has_weights = true});
    client.require("the server", kTimeout, [](const auto& v) { return v.confirmed && v.admitted; });
  }

  std::vector<float> weights;
  std::vector<float> center_copy;
  ElasticClient client;
};

/// A time means nothing unless the center, which began at 0, has learned from the workers at 1.
void check_center(std::span<const float> center, const std::deque<Peer>& peers, bool is_elastic) {
  const auto workers = static_cast<double>(peers.size());
  for (std::size_t i = 0; i < center.size(); i += 1021) {
    double sum = 0;
    for (const Peer& peer : peers) sum += peer.weights[i];
    if (is_elastic && !(center[i] > 0 && std::abs((sum + center[i]) / workers - 1) <= 1e-3))
      throw Error("the exchanges did not conserve the sum of the workers and the center");
    if (!is_elastic && !(center[i] > 0.99 && std::abs(sum / workers - center[i]) <= 1e-2))
      throw Error("the exchanges did not bring the workers and the center together");
  }
}

ExitCode bench_exchange(const Flags& flags) {
  const int mib = flags.integer("mib", 1, 1 << 16).value_or(64);
  const int workers = flags.integer("workers", 1, 200).value_or(1);
  const int repeats = flags.integer("repeats", 1, 1 << 20).value_or(30);
  const std::string algorithm = flags.text("algorithm").value_or("easgd");
  const bool is_elastic = algorithm == "easgd";
  if (!is_elastic && algorithm != "async_diloco")
    throw InputError("--algorithm must be easgd or async_diloco");
  if (!is_elastic && workers > 1)
    throw InputError("async_diloco's rounds follow the pace of training; leave out --workers");
  const int copies = is_elastic ? workers + 2 : 7;
  if (mib * kMebibyte * copies > 0.9 * static_cast<double>(physical_memory_bytes())) {
    throw InputError("that does not fit in this machine's memory; lower --mib or --workers");
  }
  Options elastic = Options::parse("");
  config::assign(elastic, "wire=" + flags.text("wire").value_or("fp32"), {"--wire", {}});
  config::assign(elastic, "algorithm=" + algorithm, {"--algorithm", {}});
  prepare_for_traffic();
  VariableRegistry variables;
  variables.get_variable("weights", {std::int64_t{mib} << 18U});
  const Layout layout(variables, {}, 1);
  sync::ParameterGroups groups = read_elastic(elastic).groups(layout.variables(), {}, workers);
  if (is_elastic) {
    groups[sync::kWeights].worker = kSubtractAtOnce;
  } else {
    groups[sync::kWeights].worker.receive = take_center_at_once;
  }
  Children children;
  const Address server = start_server(children, workers, flags.has("shared-memory"));

  const std::uint64_t generation = fresh_id();
  Peer chief(protocol::kChiefId, workers, layout, server, 0);
  chief.announce(generation, Phase::kSeeding);
  chief.client.run({Operation::kSeed, chief.weights.data()});
  chief.announce(generation, Phase::kTraining);
  std::deque<Peer> peers;
  for (int rank = 0; rank < workers; ++rank) {
    peers.emplace_back(rank, workers, layout, server, 1).announce(generation, Phase::kEmpty);
    if (!is_elastic) peers.back().center_copy.resize(layout.arena_size());
  }

  const double server_ms_before = children.processor_ms();
  double mib_exchanged = 0;
  Figures figures = time_repeats(repeats, [&] {
    mib_exchanged += mib * workers;
    for (Peer& peer : peers) {
      peer.client.take_turn([&](Turn& turn) {
        turn.start(0, {.operation = Operation::kExchange,
                       .arena = peer.weights.data(),
                       .groups = &groups,
                       .center_copy = is_elastic ? nullptr : peer.center_copy.data()});
        return true;
      });
    }
    for (Peer& peer : peers) {
      peer.client.drive([](Turn& turn) { return !turn.view.transfers[0].busy; });
      if (!peer.client.view().transfers[0].result.whole)
        throw Error("the server did not serve a whole exchange");
    }
  });

  figures.emplace_back("server_cpu_ms_a_mib",
                       (children.processor_ms() - server_ms_before) / mib_exchanged);

  chief.client.run({Operation::kPull, chief.weights.data()});
  check_center({chief.weights.data(), layout.size()}, peers, is_elastic);
  std::this_thread::sleep_for(
      std::chrono::milliseconds(100));  // The server measures itself now and then.
  chief.announce(generation, Phase::kDraining);
  const auto peak = chief.client.statuses().front().load.peak_resident_bytes;
  figures.insert(figures.end(), {{"mib", mib},
                                 {"workers", workers},
                                 {"server_peak_mib", static_cast<double>(peak) / kMebibyte}});
  print_figures(flags, figures);
  return ExitCode::kFinished;
}

}  // namespace

Command bench_exchange_command() {
  return {
      {"easgd bench exchange", "", "Times whole exchanges with a server process over loopback TCP.",
       "easgd bench exchange --mib 64",
       with_timing_flags(
           {{"mib", "N", "The model's size; 64 by default"},
            {"algorithm", "NAME", "easgd, which is the default, or async_diloco"},
            {"wire", "NAME", "fp32, bf16, int8, int4 or int2"},
            {"shared-memory", "", "Send tensors as a job does within one host, and not by TCP"},
            {"workers", "N", "Clients that exchange at once; 1 by default"}})},
      bench_exchange};
}

}  // namespace easgd::cli
