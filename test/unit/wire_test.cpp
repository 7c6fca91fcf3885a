// Exchanges on the narrow wires, through real shards.

#include <bit>
#include <cmath>
#include <limits>

#include "kernels/cpu/flat.h"
#include "test/support/checks.h"
#include "test/support/sim_cluster.h"

namespace easgd::test {
namespace {

using Wire = std::string;

/// A codec with no fused kernel, which keeps 8 bits of each float in a whole word.
class Coarse final : public sync::Codec {
 public:
  std::size_t words(std::size_t count) const override { return count; }
  void encode(const float* values, float* words, std::size_t count) const override {
    for (std::size_t i = 0; i < count; ++i)
      words[i] = -std::bit_cast<float>(std::bit_cast<std::uint32_t>(values[i]) & 0xffff0000U);
  }
  void decode(const float* words, float* to, std::size_t count, float factor) const override {
    for (std::size_t i = 0; i < count; ++i)
      to[i] = factor == 0 ? -words[i] : to[i] - factor * words[i];
  }
  bool is_within(const float* words, std::size_t count, float limit) const override {
    return sync::codecs().at("fp32")->is_within(words, count, limit);
  }
};

/// By way of doubles, whose rounding to the nearest even is the library's.
float rounded_to_bf16(float value) {
  int exponent = 0;
  const double fraction = std::frexp(value, &exponent);
  return static_cast<float>(std::ldexp(std::nearbyint(fraction * 256), exponent - 8));
}

/// The worker's weights become d.
void exchange_on(SimCluster& sim, std::size_t rank, const Wire& wire,
                 const char* algorithm = "easgd") {
  sim.start_exchange(sim.worker(rank), {.algorithm = algorithm, .wire = wire});
  sim.run_until([&] { return !sim.worker(rank).busy(); });
}

/// The center's mean square distance from a quadratic's optimum at 1, under noisy gradients.
double error_of_a_fleet(const Wire& wire) {
  constexpr std::size_t kWorkers = 100;
  constexpr std::size_t kSize = 256;
  SimCluster sim({.shapes = {{kSize}}, .workers = kWorkers, .moving_rate = 0.3F});
  std::vector replicas(kWorkers, std::vector<float>(kSize));
  Random random(1);
  double squares = 0;
  for (int period = 0; period < 40; ++period) {
    for (std::size_t rank = 0; rank < kWorkers; ++rank) {
      std::vector<float>& x = replicas[rank];
      for (float& value : x)
        value -= 0.3F * (value - 1 + static_cast<float>(random.uniform(-1, 1)));
      std::copy(x.begin(), x.end(), sim.worker(rank).weights.begin());
      exchange_on(sim, rank, wire);
      for (std::size_t i = 0; i < kSize; ++i) x[i] -= sim.worker(rank).weights[i];
    }
    for (const float value : sim.center()) squares += period >= 30 ? (value - 1) * (value - 1) : 0;
  }
  return squares / 10 / kSize;
}

}  // namespace

TEST_CASE("the center gains exactly the rounded pull that the worker is told of", "[exchange]") {
  const Wire wire = GENERATE("bf16", "int8", "int4", "int2");
  const std::int64_t size = GENERATE(1, 2, 3, 17, 255, 256, 257, 1030);
  CAPTURE(wire, size);
  const std::vector<float> before = random_floats(size, 1);
  const std::vector<float> x = random_floats(size, 2);
  SimCluster sim(
      {.shapes = {{size}}, .moving_rate = 0.3F, .chunk_bytes = 2800, .faults = {0.2, 0.2}}, before);
  std::vector<float>& d = sim.worker(0).weights;
  std::copy(x.begin(), x.end(), d.begin());
  exchange_on(sim, 0, wire);

  const std::vector<float> after = sim.center();
  for (std::size_t i = 0; i < x.size(); ++i) {
    const float pull = 0.3F * (rounded_to_bf16(x[i]) - before[i]);
    REQUIRE(after[i] == before[i] + d[i]);
    if (wire == "bf16") REQUIRE(d[i] == rounded_to_bf16(pull));
    const float levels = wire == "int2" ? 2.0F : wire == "int4" ? 14.0F : 254.0F;
    REQUIRE(std::abs(d[i] - pull) <= 0.61F / levels);  // No pull is over 0.6.
  }
}

TEST_CASE("a sender's sum is bit for bit its receiver's", "[exchange]") {
  const Wire wire = GENERATE("bf16", "int8", "int4", "int2");
  const std::size_t size = GENERATE(1, 255, 256, 1030);
  const bool replaces_base = GENERATE(false, true);
  CAPTURE(wire, size, replaces_base);
  const sync::Codec& codec = *sync::codecs().at(wire);
  std::vector<float> values = random_floats(size, 1);
  std::vector<float> base = random_floats(size, 2);
  std::vector<float> change = values;
  kernels::cpu::mix(change.data(), 1, base.data(), -1, size);
  std::vector<float> words(codec.words(size));
  std::vector<float> expected = base;
  codec.encode(change.data(), words.data(), size);
  codec.decode(words.data(), expected.data(), size, 1);

  std::vector<float> received = base;
  std::vector<float>& sum = replaces_base ? base : values;
  std::ranges::fill(words, 0.0F);
  codec.encode_change(values.data(), base.data(), words.data(), sum.data(), size);
  codec.decode(words.data(), received.data(), size, 1);
  CHECK(sum == expected);
  CHECK(received == expected);
}

TEST_CASE("a round takes each worker's wire, and columns that lie apart", "[exchange]") {
  const PlacementPolicy columns{PlacementStrategy::kRoundRobin, Partitioner::fixed_size(2, 1)};
  SimCluster sim(
      {.shapes = {{8, 6}}, .placement = columns, .shards = 2, .workers = 3, .moving_rate = 0.3F});
  const std::vector<float> x = random_floats(48, 1);
  for (std::size_t rank = 0; rank < 3; ++rank) {
    std::copy(x.begin(), x.end(), sim.worker(rank).weights.begin());
    sim.worker(rank).state.round = 1;
    sim.announce(sim.worker(rank));
  }
  sim.run_for(std::chrono::seconds(1));
  for (std::size_t rank = 0; rank < 3; ++rank)
    sim.start_exchange(sim.worker(rank), {.algorithm = "easgd_sync",
                                          .wire = std::array{"fp32", "bf16", "int8"}.at(rank),
                                          .round = 1});
  sim.run_until(
      [&] { return !sim.worker(0).busy() && !sim.worker(1).busy() && !sim.worker(2).busy(); });
  for (std::size_t i = 0; i < x.size(); ++i) {
    float lost = 0;
    for (std::size_t rank = 0; rank < 3; ++rank) {
      CHECK(std::abs(sim.worker(rank).weights[i] - 0.3F * x[i]) < 0.003F);
      lost += sim.worker(rank).weights[i];
    }
    CHECK(sim.center()[i] == lost);
  }
}

TEST_CASE("packing hides no bad value from the shard", "[exchange]") {
  const float bad = GENERATE(std::bit_cast<float>(0x7fffffffU), std::bit_cast<float>(0xffffffffU),
                             -std::numeric_limits<float>::infinity(), 2e12F);
  const std::size_t place = GENERATE(0, 40);
  SimCluster sim({.shapes = {{41}}});
  sim.worker(0).weights[place] = bad;
  exchange_on(sim, 0, GENERATE("int8", "int4", "int2"), GENERATE("easgd", "downpour"));
  CHECK(sim.shard(0).load().refusals == 1);
  CHECK(sim.center()[place] == 0);
}

TEST_CASE("no change is lost on a narrow wire, however small beside its weight", "[exchange]") {
  const Coarse coarse;
  sync::codecs()["coarse"] = &coarse;
  const std::shared_ptr<void> remove(nullptr,
                                     [](void* /*unused*/) { sync::codecs().erase("coarse"); });
  const Wire wire = GENERATE("bf16", "int8", "coarse");
  const std::string algorithm = GENERATE("downpour", "local_sgd");
  CAPTURE(wire, algorithm);
  const PlacementPolicy columns{PlacementStrategy::kRoundRobin, Partitioner::fixed_size(2, 1)};
  SimCluster sim({.shapes = {{4, 4}}, .placement = columns, .shards = 2, .faults = {0.2, 0.2}},
                 std::vector(16, 1.0F));
  SimCluster::Client& worker = sim.worker(0);
  std::vector<float> x = worker.weights;
  for (std::uint64_t round = 1; round <= 100; ++round) {
    // In int8, the first swamps the others. In bf16, they are far below their weights' last bit.
    for (std::size_t i = 0; i < x.size(); ++i) x[i] += i == 0 ? 0.1F : 1e-4F;
    worker.weights = x;
    sim.start_exchange(worker, {.algorithm = algorithm, .wire = wire, .round = round});
    sim.run_until([&] { return !worker.busy(); });
    for (std::size_t i = 0; i < x.size(); ++i) x[i] -= worker.weights[i];
  }
  std::vector expected(16, 1.01F);
  expected[0] = 11;
  check_close(sim.center(), expected, 3e-4);

  // An elastic algorithm takes any codec too, and its center gains what the worker loses.
  const float before = sim.center()[1];
  worker.weights[1] = 3.01F;
  exchange_on(sim, 0, wire);
  CHECK(std::abs(worker.weights[1] - 0.5F) < 0.02F);
  CHECK(sim.center()[1] == before + worker.weights[1]);
}

TEST_CASE("few bits come close to the best for a bell curve, and keep a lone value", "[exchange]") {
  const auto leave_residual = [](const Wire& wire, std::vector<float>& values) {
    const sync::Codec& codec = *sync::codecs().at(wire);
    std::vector<float> words(codec.words(values.size()));
    codec.encode(values.data(), words.data(), values.size());
    codec.decode(words.data(), values.data(), values.size(), -1);
  };
  const auto lost_share = [&](const Wire& wire, std::vector<float> values) {
    const double before = kernels::cpu::sum_of_squares(values.data(), values.size());
    leave_residual(wire, values);
    return kernels::cpu::sum_of_squares(values.data(), values.size()) / before;
  };
  std::vector<float> bell(10000);
  for (std::uint64_t term = 0; term < 12; ++term)
    kernels::cpu::mix(bell.data(), 1, random_floats(bell.size(), term).data(), 1, bell.size());
  // The least that any four or sixteen levels lose is 0.1175 and 0.0095 (Max, 1960).
  CHECK(lost_share("int2", bell) < 0.125);
  CHECK(lost_share("int4", bell) < 0.016);
  // Changes that go one way for many rounds must not pile up in the residual.
  std::vector<float> residual(bell.size());
  for (int round = 0; round < 40; ++round) {
    kernels::cpu::mix(residual.data(), 1, bell.data(), 1, bell.size());
    leave_residual("int2", residual);
  }
  CHECK(kernels::cpu::sum_of_squares(residual.data(), bell.size()) <
        kernels::cpu::sum_of_squares(bell.data(), bell.size()));
  CHECK(lost_share("int2", {3, -3, 4, 3, -4}) == 0);
  std::vector<float> lone(300);
  lone[7] = lone[299] = -3;
  for (const char* wire : {"int4", "int2"}) CHECK(lost_share(wire, lone) < 1e-6);
}

TEST_CASE("100 workers are as stable on a narrow wire", "[quadratic]") {
  const double exact = error_of_a_fleet("fp32");
  CHECK(exact < 0.02);
  CHECK(std::abs(error_of_a_fleet("bf16") / exact - 1) < 0.01);
  CHECK(std::abs(error_of_a_fleet("int8") / exact - 1) < 0.01);
  CHECK(error_of_a_fleet("int2") / exact < 1.2);
}

}  // namespace easgd::test
