#pragma once

#include <deque>
#include <vector>

#include "easgd/sync/settings.h"
#include "test/support/sim_network.h"

namespace easgd::test {

struct SimOptions {
  std::vector<Shape> shapes{{1}};
  PlacementPolicy placement;
  std::uint32_t shards = 1;
  std::uint32_t workers = 1;
  float moving_rate = 0.25F;
  std::uint64_t budget_steps = 1000000;
  std::size_t chunk_bytes = 1024;
  std::size_t buffer_bytes = 1 << 20;
  Faults faults;
  std::uint64_t seed = 1;
  bool fixed_shares = false;
  std::vector<Policy> policies;  ///< Of the first shapes.
};

/// One exchange, at the cluster's moving rate and the algorithm's default options.
struct SimExchange {
  std::string algorithm = "easgd";
  std::string wire = "fp32";
  /// Otherwise the weights become what to subtract, as a staging buffer does.
  bool subtract = false;
  std::uint64_t round = 0;
  std::span<const sync::TableRows> tables;
  double row_damping = 0;
  std::uint64_t run_step = 0;
  std::size_t channel = 0;
  sync::GroupSet due = sync::GroupSet().set();
  protocol::Pace pace;
  bool is_last = false;
};

/// Shards with an open job, and clients that say and send only what a test scripts. It is for tests
/// of the shard and its links; `SimJob` runs the workers and the chief.
class SimCluster : public SimNetwork {
 public:
  struct Client : Endpoint {
    std::vector<float> weights;
    std::vector<float> center_copy;
    std::array<sync::ParameterGroups, kChannels> groups;

    TransferResult result() const { return view().transfers[0].result; }
  };

  /// Returns with every worker admitted. Weights start as `center`, or as zeros.
  explicit SimCluster(const SimOptions& options, const std::vector<float>& center = {});

  const Layout& layout() const { return layout_; }
  Client& chief() { return clients_.front(); }
  Client& worker(std::size_t rank) { return clients_[rank + 1]; }
  /// Another process, which has yet to join.
  Client& add_client(std::uint32_t id, const Layout& layout);

  using SimNetwork::start;
  /// A seed or a pull of its weights.
  void start(Client& client, protocol::Operation operation);
  void start_exchange(Client& client, const SimExchange& exchange = {});
  /// A whole exchange, applied to the worker's weights.
  void exchange(std::size_t rank);
  std::vector<float> center() const { return SimNetwork::center(layout_); }

 private:
  SimOptions options_;
  Layout layout_;
  std::deque<Client> clients_;
};

Layout make_layout(const std::vector<Shape>& shapes, const PlacementPolicy& policy,
                   std::size_t shards, const std::vector<Policy>& policies = {});

}  // namespace easgd::test
