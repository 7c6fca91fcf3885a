#include "test/support/sim_cluster.h"

#include <algorithm>

namespace easgd::test {

using namespace std::chrono_literals;
using protocol::Operation;
using protocol::Phase;

Layout make_layout(const std::vector<Shape>& shapes, const PlacementPolicy& policy,
                   std::size_t shards, const std::vector<Policy>& policies) {
  VariableRegistry registry;
  for (const Shape& shape : shapes) {
    const std::size_t index = registry.variables().size();
    registry.get_variable("v" + std::to_string(index), shape,
                          {.policy = index < policies.size() ? policies[index] : Policy::kElastic});
  }
  return {registry, policy, shards};
}

SimCluster::SimCluster(const SimOptions& options, const std::vector<float>& center)
    : SimNetwork({.count = options.shards,
                  .linger = 30s,
                  .buffer_bytes = options.buffer_bytes,
                  .max_chunk_bytes = options.chunk_bytes},
                 options.faults, options.seed),
      options_(options),
      layout_(make_layout(options.shapes, options.placement, options.shards, options.policies)) {
  Client& leader = add_client(protocol::kChiefId, layout_);
  std::copy(center.begin(), center.end(), leader.weights.begin());
  leader.state = {.generation = 7,
                  .directive = {.phase = Phase::kSeeding,
                                .budget_steps = options.budget_steps,
                                .max_steps = options.budget_steps,
                                .fixed_shares = options.fixed_shares},
                  .has_weights = true};
  announce(leader);
  run_until([&] {
    if (!leader.busy() && leader.view().wants_weights) start(leader, Operation::kSeed);
    return !leader.busy() && leader.view().whole;
  });
  leader.state.directive.phase = Phase::kTraining;
  announce(leader);
  run_until([&] { return leader.admitted(); });

  for (std::uint32_t rank = 0; rank < options.workers; ++rank) {
    Client& trainer = add_client(rank, layout_);
    trainer.state = {.generation = leader.state.generation,
                     .directive = leader.state.directive,
                     .has_weights = true};
    announce(trainer);
    start(trainer, Operation::kPull);
  }
  run_until([&] {
    return std::ranges::all_of(clients_, [](const Client& c) { return !c.busy() && c.admitted(); });
  });
  for (Client& client : clients_) client.center_copy = client.weights;
}

SimCluster::Client& SimCluster::add_client(std::uint32_t id, const Layout& layout) {
  Client& client = clients_.emplace_back();
  client.weights.resize(layout.arena_size());
  connect(client,
          {.sender = {id, random().next()},
           .trainers = options_.workers,
           .device = "rank " + std::to_string(id)},
          layout);
  return client;
}

void SimCluster::start(Client& client, Operation operation) {
  start(client, 0, {operation, client.weights.data()});
}

void SimCluster::start_exchange(Client& client, const SimExchange& exchange) {
  ElasticSettings settings{.algorithm_name = exchange.algorithm,
                           .wire = exchange.wire,
                           .given_rate = options_.moving_rate,
                           .row_damping = exchange.row_damping};
  for (const auto& option : settings.algorithm().options)
    settings.options[option.key] = option.fallback;
  std::vector<std::size_t> tables;
  for (const sync::TableRows& table : exchange.tables) tables.push_back(table.variable);
  sync::ParameterGroups& groups = client.groups.at(exchange.channel) =
      settings.groups(layout_.variables(), tables, options_.workers);
  if (exchange.subtract) {
    groups[sync::kWeights].worker = {
        .receive = [](const sync::LocalRun& run, const sync::Codec& codec, const float* reply,
                      const protocol::Method&) { codec.decode(reply, run.values, run.count, -1); },
        .leave_out = [](const sync::LocalRun& /*run*/) {}};
  }
  sync::Transfer transfer{Operation::kExchange,
                          client.weights.data(),
                          &groups,
                          exchange.due,
                          settings.sends_changes() ? client.center_copy.data() : nullptr,
                          exchange.tables,
                          exchange.round,
                          exchange.run_step};
  transfer.pace = exchange.pace;
  transfer.is_last = exchange.is_last;
  start(client, exchange.channel, transfer);
}

void SimCluster::exchange(std::size_t rank) {
  start_exchange(worker(rank), {.subtract = true});
  run_until([&] { return !worker(rank).busy(); });
}

}  // namespace easgd::test
