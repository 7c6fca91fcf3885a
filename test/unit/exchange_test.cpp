#include <zmq.hpp>

#include "easgd/protocol/wire.h"
#include "test/support/checks.h"
#include "test/support/live_center.h"
#include "test/support/sim_cluster.h"

namespace easgd::test {
namespace {

using namespace std::chrono_literals;
using protocol::Message;
using protocol::Operation;

template <class Kind>
void drop_next(SimCluster& sim) {
  sim.drop = [dropped = false](const Message& message) mutable {
    return std::holds_alternative<Kind>(message) && !std::exchange(dropped, true);
  };
}

/// Workers move their weights and exchange them in the background, while the network misbehaves.
void check_conservation(std::uint64_t seed) {
  Random random(seed);
  const PlacementPolicy columns{PlacementStrategy::kRoundRobin, Partitioner::fixed_size(3, 1)};
  const SimOptions options{
      .shapes = {{5, 13}, {3}, {}, {70}},
      .placement = seed % 2 == 0 ? PlacementPolicy{} : columns,
      .shards = static_cast<std::uint32_t>(1 + random.below(3)),
      .workers = static_cast<std::uint32_t>(1 + random.below(4)),
      .moving_rate = 0.3F,
      .chunk_bytes = 4 * (3 + random.below(20)),
      .buffer_bytes = 2000,
      .faults = {random.uniform(0, 0.3), random.uniform(0, 0.3), 1ms * (1 + random.below(1500))},
      .seed = seed};
  SimCluster sim(options);
  const std::size_t size = sim.layout().arena_size();
  std::vector<float> total(size);
  // A client's own weights serve as its staging buffer.
  std::vector<std::vector<float>> replicas(options.workers, total);
  std::vector<bool> outstanding(options.workers);
  const auto apply = [&](std::size_t rank) {
    for (std::size_t i = 0; i < size; ++i) replicas[rank][i] -= sim.worker(rank).weights[i];
    outstanding[rank] = false;
  };

  for (int exchanges = 0; exchanges < 12;) {
    const std::size_t rank = random.below(options.workers);
    for (const Variable& variable : sim.layout().variables()) {
      const std::size_t i = variable.offset + random.below(variable.size);
      const auto move = static_cast<float>(random.uniform(-0.1, 0.1));
      replicas[rank][i] += move;
      total[i] += move;
    }
    if (!sim.worker(rank).busy()) {
      if (outstanding[rank]) apply(rank);
      std::copy(replicas[rank].begin(), replicas[rank].end(), sim.worker(rank).weights.begin());
      sim.start_exchange(sim.worker(rank));
      outstanding[rank] = true;
      ++exchanges;
    }
    for (int event = 0; event < 20; ++event) sim.step();
  }
  for (std::size_t rank = 0; rank < options.workers; ++rank) {
    sim.run_until([&] { return !sim.worker(rank).busy(); });
    if (outstanding[rank]) apply(rank);
    for (const ShardLink& link : sim.worker(rank).links) REQUIRE_FALSE(link.failure().has_value());
  }
  sim.run_for(5s);  // Stragglers arrive, and must change nothing.

  std::vector<float> sum = sim.center();
  CHECK(sum != std::vector<float>(size));
  for (const auto& replica : replicas) {
    for (std::size_t i = 0; i < size; ++i) sum[i] += replica[i];
  }
  check_close(sum, total, 1e-5);
  CHECK(sim.most_held_bytes <= options.buffer_bytes);
}

}  // namespace

TEST_CASE("a lost request or reply moves the center once", "[exchange]") {
  SimCluster sim({.moving_rate = 0.25F});
  sim.worker(0).weights[0] = 4;
  std::uint64_t repeats = 0;
  SECTION("request") { drop_next<protocol::Request>(sim); }
  SECTION("reply") {
    drop_next<protocol::Reply>(sim);
    repeats = 1;
  }
  sim.exchange(0);
  CHECK(sim.center()[0] == 1);
  CHECK(sim.worker(0).weights[0] == 3);
  CHECK(sim.shard(0).load().repeats == repeats);
}

TEST_CASE("the workers and the center keep their sum under any faults", "[exchange]") {
  for (std::uint64_t seed = 1; seed <= seeds_to_try(100); ++seed) {
    CAPTURE(seed);
    check_conservation(seed);
  }
}

TEST_CASE("a shard's buffers stay within their bound with 100 workers", "[exchange]") {
  SimCluster sim({.shapes = {{2000}}, .workers = 100, .buffer_bytes = 101 * std::size_t{2048}});
  for (std::size_t rank = 0; rank < 100; ++rank) sim.start_exchange(sim.worker(rank));
  for (std::size_t rank = 0; rank < 100; ++rank) {
    sim.run_until([&] { return !sim.worker(rank).busy(); });
  }
  CHECK(sim.most_held_bytes > 100 * std::size_t{1024});
  CHECK(sim.most_held_bytes <= 101 * std::size_t{2048});
  sim.run_for(2s);
  CHECK(sim.shard(0).held_bytes() == 0);  // Heartbeats acknowledge the last replies.
}

TEST_CASE("a small transfer passes a large one, and each counts once", "[exchange]") {
  for (std::uint64_t seed = 1; seed <= 10; ++seed) {
    CAPTURE(seed);
    SimCluster sim({.shapes = {{16000}, {4}},
                    .buffer_bytes = 8192,
                    .faults = {0.2, 0.2, 5ms},
                    .seed = seed,
                    .policies = {Policy::kElastic, Policy::kAveraged}});
    SimCluster::Client& worker = sim.worker(0);
    std::ranges::fill(worker.weights, 4);
    sim.start_exchange(worker, {.channel = 0, .due = 1U << sync::kWeights});
    sim.start_exchange(worker, {.channel = 1, .due = 1U << sync::kStatistics});
    sim.run_until([&] { return !worker.busy(1); });
    CHECK(worker.busy(0));
    sim.run_until([&] { return !worker.busy(0); });
    const std::vector<float> center = sim.center();
    CHECK(std::ranges::count(center, 1.0F) == 16004);
  }
}

TEST_CASE("a malformed or greedy request is ignored and changes nothing", "[exchange]") {
  SimCluster sim({.shapes = {{600}}, .buffer_bytes = 4000});
  protocol::Request sound;
  sim.drop = [&](const Message& message) {
    if (const auto* request = std::get_if<protocol::Request>(&message);
        request && sound.count == 0) {
      sound = *request;
    }
    return true;
  };
  sim.start_exchange(sim.worker(0));
  const std::vector<float> ones(600, 1);
  const auto answered = [&](const std::function<void(protocol::Request&)>& change) {
    protocol::Request request = sound;
    request.payload = protocol::Payload::copy_of(ones.data(), request.count);
    change(request);
    return !sim.inject(0, request).messages.empty();
  };
  CHECK_FALSE(answered([](auto& r) { r.offset = 599; }));
  CHECK_FALSE(answered([](auto& r) { r.offset = ~std::uint64_t{0}; }));
  CHECK_FALSE(answered([](auto& r) { --r.payload.size; }));
  CHECK_FALSE(answered([](auto& r) { r.method.moving_rate = std::nanf(""); }));
  CHECK_FALSE(answered([](auto& r) { r.method = {"diloco", "fp32", 1, {0.7F, 1}}; }));
  CHECK_FALSE(answered([](auto& r) { r.method.algorithm = "unheard_of"; }));
  CHECK_FALSE(answered([](auto& r) { r.method.codec = "unheard_of"; }));
  CHECK_FALSE(answered([](auto& r) {
    r.operation = Operation::kRestore;
    r.slot = "undeclared";
  }));
  CHECK_FALSE(answered([](auto& r) { ++r.generation; }));
  CHECK_FALSE(answered([](auto& r) { ++r.shard_incarnation; }));
  CHECK_FALSE(answered([](auto& r) { ++r.sender.incarnation; }));
  CHECK_FALSE(answered([](auto& r) { r.sender.id = 1; }));
  CHECK_FALSE(answered([&](auto& r) {
    r.count = 600;  // Over the credit of 2,000 bytes.
    r.payload = protocol::Payload::copy_of(ones.data(), 600);
  }));
  CHECK(answered([](auto& r) {
    ++r.sequence;
    r.operation = Operation::kSeed;  // It is too late for that to count.
  }));
  CHECK(sim.center() == std::vector<float>(sim.layout().arena_size()));

  CHECK(answered([](auto& r) { r.sequence = r.acked = 9; }));
  CHECK(sim.center()[0] == 0.25F);
}

TEST_CASE("large and small tensors cross real sockets", "[exchange]") {
  const TempFolder folder;
  Secret secret;
  SECTION("in the clear") {}
  SECTION("under CURVE") { secret = Secret::find(folder.write("secret", Secret::generate())); }
  const Layout layout = make_layout({{700001}, {3}, {2049}}, {}, 3);
  const std::vector<float> start = random_floats(layout.arena_size(), 1);
  LiveCenter center(layout, start, 1, secret);
  std::vector<float> local = random_floats(layout.arena_size(), 2);
  std::vector<float> expected_local = local;
  std::vector<float> expected_center = start;
  for (const Variable& variable : layout.variables()) {
    for (std::size_t i = variable.offset; i < variable.offset + variable.size; ++i) {
      expected_center[i] += 0.5F * (local[i] - start[i]);
      expected_local[i] -= 0.5F * (local[i] - start[i]);
    }
  }
  const std::vector<float> before = local;
  const sync::ParameterGroups groups =
      ElasticSettings{.given_rate = 0.5}.groups(layout.variables(), {}, 1);
  const auto client = center.join(0);
  client->run({Operation::kExchange, local.data(), &groups});
  for (const Variable& variable : layout.variables()) {
    for (std::size_t i = variable.offset; i < variable.offset + variable.size; ++i)
      local[i] = before[i] - local[i];
  }
  check_close(local, expected_local, 1e-7);
  check_close(center.pull(), expected_center, 1e-7);
  CHECK(client->view().exchange_bytes == 2 * layout.size() * sizeof(float));
}

TEST_CASE("knowing a server's public key is not enough to be let in", "[exchange][threads]") {
  const TempFolder folder;
  const Secret secret = Secret::find(folder.write("job", Secret::generate()));
  const Secret other = Secret::find(folder.write("other", Secret::generate()));
  const Layout layout = make_layout({{4}}, {}, 1);
  LiveCenter center(layout, std::vector<float>(layout.arena_size()), 1, secret);
  const auto is_answered = [&](const Secret& own, int patience_ms) {
    zmq::context_t context;
    zmq::socket_t socket(context, zmq::socket_type::dealer);
    socket.set(zmq::sockopt::linger, 0);
    socket.set(zmq::sockopt::rcvtimeo, patience_ms);
    socket.set(zmq::sockopt::curve_serverkey, secret.public_key());
    socket.set(zmq::sockopt::curve_publickey, own.public_key());
    socket.set(zmq::sockopt::curve_secretkey, own.secret_key());
    socket.connect("tcp://" + center.addresses()[0].to_string());
    socket.send(zmq::buffer(
        protocol::encode_header(protocol::Heartbeat{.sender = {protocol::kObserverId}})));
    zmq::message_t frame;
    return socket.recv(frame).has_value();
  };
  CHECK_FALSE(is_answered(other, 500));
  CHECK(is_answered(secret, 30000));
}

TEST_CASE("a server shrugs off rubbish, and tells another version its own", "[exchange][threads]") {
  const Layout layout = make_layout({{4}}, {}, 1);
  LiveCenter center(layout, std::vector<float>(layout.arena_size(), 2));
  zmq::context_t context;
  zmq::socket_t socket(context, zmq::socket_type::dealer);
  socket.set(zmq::sockopt::linger, 0);
  socket.set(zmq::sockopt::rcvtimeo, 30000);
  socket.connect("tcp://" + center.addresses()[0].to_string());

  std::string header = protocol::encode_header(protocol::Heartbeat{});
  for (const std::string& rubbish : {std::string(), std::string("GET /"), header.substr(0, 20)}) {
    socket.send(zmq::buffer(rubbish));
  }
  socket.send(zmq::buffer(header), zmq::send_flags::sndmore);
  socket.send(zmq::str_buffer("a payload where none belongs"));
  header[4] = 99;
  socket.send(zmq::buffer(header));

  zmq::message_t frame;
  REQUIRE(socket.recv(frame).has_value());
  const auto refusal =
      std::get<protocol::Refusal>(protocol::decode_header(frame.to_string()).value());
  CHECK(refusal.reason.starts_with("the peer speaks protocol 99 and this program speaks " +
                                   std::to_string(protocol::kVersion)));
  CHECK(center.pull()[0] == 2);
}

}  // namespace easgd::test
