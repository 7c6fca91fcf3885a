// async_diloco: its arithmetic through real shards, and its timing in whole simulated jobs.

#include <fmt/format.h>

#include <cmath>
#include <numeric>

#include "ps/move_log.h"
#include "test/support/checks.h"
#include "test/support/sim_cluster.h"
#include "test/support/sim_strikes.h"
#include "worker/round_clock.h"

namespace easgd::test {
namespace {

using namespace std::chrono_literals;

/// Workers whose weights are kept apart from their staging buffers. Momentum is 0.5, the rate 1.
class ClockedTeam {
 public:
  ClockedTeam(std::vector<float> speeds, std::string wire, std::int64_t size,
              const Faults& faults = {})
      : sim({.shapes = {{size}},
             .workers = static_cast<std::uint32_t>(speeds.size()),
             .chunk_bytes = 4096,
             .faults = faults}),
        weights(speeds.size(), sim.worker(0).weights),
        speeds_(std::move(speeds)),
        wire_(std::move(wire)) {}

  /// Each of these workers moves every weight by its `change`, and then all send at once.
  void exchange(const std::vector<std::size_t>& ranks,
                const std::function<float(std::size_t rank, std::size_t i)>& change,
                bool is_last = false) {
    ++exchanges_;
    sim.run_for(rest);
    for (const std::size_t rank : ranks) {
      for (std::size_t i = 0; i < weights[rank].size(); ++i) weights[rank][i] += change(rank, i);
      sim.worker(rank).weights = weights[rank];
      sim.start_exchange(sim.worker(rank), {.algorithm = "async_diloco",
                                            .wire = wire_,
                                            .pace = {exchanges_, speeds_[rank], 10},
                                            .is_last = is_last});
    }
    sim.run_until([&] {
      return std::ranges::none_of(ranks, [&](auto rank) { return sim.worker(rank).busy(); });
    });
    for (const std::size_t rank : ranks) {
      for (std::size_t i = 0; i < weights[rank].size(); ++i)
        weights[rank][i] -= sim.worker(rank).weights[i];
    }
  }

  SimCluster sim;
  std::vector<std::vector<float>> weights;
  Duration rest = 5s;  ///< Before each exchange. A round lasts 10 s.

 private:
  std::vector<float> speeds_;
  std::string wire_;
  std::uint64_t exchanges_ = 0;
};

float by_rank(std::size_t rank, std::size_t /*i*/) { return static_cast<float>(1 + rank); }

std::vector<std::size_t> first_ranks(std::size_t count) {
  std::vector<std::size_t> ranks(count);
  std::iota(ranks.begin(), ranks.end(), 0);
  return ranks;
}

SimJobOptions clocked_job(std::uint32_t workers, std::vector<std::string> settings = {}) {
  settings.insert(settings.begin(),
                  {"elastic={algorithm: async_diloco, communication_period: 20, sparse: false}",
                   "train.steps=1e6"});
  return {.shards = 2, .workers = workers, .settings = settings, .faults = {.max_delay = 2ms}};
}

double share_of_time_in_steps(SimJob& job, std::size_t rank, Duration time) {
  return static_cast<double>(job.worker(rank).state.work.steps) * to_seconds(job.step_times[rank]) /
         to_seconds(time);
}

ElasticSettings elastic_of(const std::string& text) { return read_elastic(Options::parse(text)); }

}  // namespace

TEST_CASE("a clocked round weighs changes by samples, under Nesterov's momentum", "[rounds]") {
  ClockedTeam team({1, 1, 2}, "fp32", 16, {0.2, 0.2, 20ms});
  double center = 0;
  double velocity = 0;
  for (int round = 0; round < 4; ++round) {
    team.exchange({0, 1, 2}, by_rank);
    const double mean = (1 + 2 + 2 * 3) / 4.0;
    velocity = 0.5 * velocity + mean;
    center += mean + 0.5 * velocity;
    check_close(team.sim.center(), std::vector(16, static_cast<float>(center)), 1e-6);
    for (const std::vector<float>& own : team.weights) check_close(own, team.sim.center(), 1e-6);
  }
}

TEST_CASE("a late change counts as if it had been on time, and costs the others a grace",
          "[rounds]") {
  ClockedTeam punctual({1, 1, 1}, "fp32", 16);
  ClockedTeam tardy({1, 1, 1}, "fp32", 16);
  punctual.exchange({0, 1, 2}, by_rank);
  tardy.rest = 0s;
  const Instant start = tardy.sim.now();
  tardy.exchange({0, 1}, by_rank);
  CHECK(std::abs(to_seconds(tardy.sim.now() - start) - 1.5) < 0.01);
  CHECK_FALSE(tardy.sim.worker(0).result().is_late);
  tardy.exchange({2}, by_rank);
  CHECK(tardy.sim.worker(2).result().is_late);
  CHECK(std::abs(tardy.sim.worker(2).result().timing.value().lead_seconds + 1.5) < 0.01);
  check_close(tardy.weights[2], tardy.weights[0], 1e-6);
  tardy.rest = 5s;
  for (ClockedTeam* team : {&punctual, &tardy}) team->exchange({0, 1, 2}, by_rank);
  check_close(tardy.weights[0], punctual.weights[0], 1e-6);
}

TEST_CASE("last changes wait for nobody, and add up to their mean", "[rounds]") {
  ClockedTeam team({1, 1, 1}, "int2", 16);
  team.exchange({0, 1, 2}, [](auto /*rank*/, auto /*i*/) { return 0; });
  team.sim.run_for(60s);  // As while they all validate.
  team.rest = 0s;
  const Instant start = team.sim.now();
  for (const std::size_t rank : first_ranks(3)) team.exchange({rank}, by_rank, true);
  CHECK(team.sim.now() - start < 10ms);
  check_close(team.sim.center(), std::vector(16, 1.5F * 2), 1e-4);
}

TEST_CASE("a late worker is not held for a chunk that has not moved", "[rounds]") {
  ClockedTeam team({1, 1, 1}, "int2", 2048);
  const auto first_chunk = [](std::size_t /*rank*/, std::size_t i) { return i < 1024 ? 1.0F : 0; };
  team.exchange({0, 1}, first_chunk);
  team.rest = 0s;
  const Instant start = team.sim.now();
  team.exchange({2}, first_chunk);
  CHECK(team.sim.now() - start < 10ms);
  CHECK(team.sim.worker(2).result().saw_no_round);
  CHECK(team.sim.worker(2).center_copy == team.sim.worker(0).center_copy);
}

TEST_CASE("a change that spans many rounds counts for less", "[rounds]") {
  worker::RoundClock clock(1, 1, 2);
  const auto at = [](std::uint64_t step) {
    return worker::RoundClock::Mark{step, Instant() + step * 100ms};
  };
  clock.is_due(at(0), 10);
  CHECK(clock.send(0, at(10), 10).samples_a_second == 10);
  clock.hear(protocol::RoundTiming{0, 1}, at(11).time);
  CHECK(clock.send(0, at(30), 10).samples_a_second == 10);
  CHECK(clock.send(0, at(130), 10).samples_a_second == 2);
}

TEST_CASE("a worker that waits for its replies keeps its period, however slow they are",
          "[rounds]") {
  SimJobOptions options =
      clocked_job(3, {"elastic.overlap=false", "elastic.communication_period=5"});
  options.faults.max_delay = 200ms;
  SimJob job(options);
  job.run_for(40s);
  const protocol::Work& work = job.worker(0).state.work;
  CHECK(std::abs(static_cast<double>(work.steps) / static_cast<double>(work.exchanges) - 5) < 2);
}

TEST_CASE("all workers get the same few bytes, however many there are", "[rounds]") {
  constexpr std::size_t kSize = 2048;
  constexpr std::size_t kRounds = 30;
  const std::size_t workers = GENERATE(4, 32);
  const auto [wire, bits] = GENERATE(std::pair("int2", 2.125), std::pair("int4", 4.125));
  CAPTURE(workers, wire);
  ClockedTeam team(std::vector<float>(workers, 1), wire, kSize);
  const std::vector<float> first = random_floats(kSize + workers, 1);
  for (std::size_t round = 0; round < kRounds; ++round)
    team.exchange(first_ranks(workers),
                  [&](auto rank, auto i) { return round == 0 ? first[rank + i] : 0; });
  for (const std::size_t rank : first_ranks(workers)) {
    CHECK(team.sim.worker(rank).center_copy == team.sim.worker(0).center_copy);
    CHECK(8.0 * static_cast<double>(team.sim.worker(rank).view().exchange_bytes) ==
          2 * kRounds * kSize * bits);
  }
  // What either end rounded away has followed, so the workers have the mean at its full gain.
  std::vector<float> expected(kSize);
  for (std::size_t i = 0; i < kSize; ++i)
    expected[i] = 2 * std::reduce(&first[i], &first[i] + workers) / static_cast<float>(workers);
  check_close(team.weights[0], expected, 1e-3);
}

TEST_CASE("a worker that has missed moves gets them, or after too many the center", "[rounds]") {
  const std::size_t missed = GENERATE(1, 15, 16);
  CAPTURE(missed);
  ClockedTeam team({1, 1, 1}, "int2", 1024);
  const std::vector<float> changes = random_floats(1024, 1);
  const auto change = [&](std::size_t /*rank*/, std::size_t i) { return changes[i]; };
  for (std::size_t round = 0; round < missed; ++round) team.exchange({0, 1}, change);
  team.exchange({2}, change);
  CHECK(team.sim.worker(2).center_copy == team.sim.worker(0).center_copy);
  CHECK(team.sim.worker(2).view().exchange_bytes == 272 + (missed < 16 ? missed * 272 : 4096));
}

TEST_CASE("workers of any speeds keep to one clock, and none waits", "[rounds]") {
  const int fragments = GENERATE(1, 2);
  SimJob job(clocked_job(4, {fmt::format("elastic.fragments={}", fragments)}));
  job.step_times = {40ms, 40ms, 20ms, 10ms};
  job.run_for(5s);
  std::size_t late = 0;
  job.drop = [&](const protocol::Message& message) {
    const auto* reply = std::get_if<protocol::Reply>(&message);
    late += reply != nullptr && reply->is_late ? 1 : 0;
    return false;
  };
  job.run_for(25s);
  CHECK(late == 0);
  for (const std::size_t rank : first_ranks(4)) {
    CHECK(share_of_time_in_steps(job, rank, 30s) > 0.97);
    // The median worker takes 0.6 s for a period.
    CHECK(std::abs(static_cast<double>(job.worker(rank).state.work.exchanges) - 50) <= 3);
  }
}

TEST_CASE("clocked rounds keep their pace when any process dies or freezes", "[rounds]") {
  for (const std::string victim : {"worker", "host", "shard", "chief"}) {
    CAPTURE(victim);
    SimJob job(clocked_job(3));
    for (int blow = 0; blow < 3; ++blow) {
      job.run_for(10s);
      if (victim == "worker" || victim == "host") job.restart_worker(2, victim == "worker");
      if (victim == "shard") job.restart_shard(blow % 2);
      if (victim == "chief") job.restart_chief();
    }
    CHECK(share_of_time_in_steps(job, 0, 30s) > 0.97);
    CHECK(job.worker(0).state.work.exchanges > 67);  // Of 75.
  }
}

TEST_CASE("a round lasts at least twice as long as a reply takes, or thrice if auto", "[rounds]") {
  for (const auto& [period, delays] : {std::pair("2", 2), std::pair("auto", 3)}) {
    CAPTURE(period);
    SimJobOptions options = clocked_job(3, {std::string("elastic.communication_period=") + period});
    options.faults.max_delay =
        200ms;  // The slowest of several, there and back, takes about 0.35 s.
    SimJob job(options);
    job.run_for(40s);
    const protocol::Work& work = job.worker(0).state.work;
    const double delay = work.seconds / static_cast<double>(work.exchanges) / delays;
    CAPTURE(delay);
    CHECK((delay > 0.25 && delay < 0.45));
    CHECK(job.worker(0).log.find("communication period") != std::string::npos);
  }
}

TEST_CASE("a late change that dies with its shard is trained again", "[rounds]") {
  SimJobOptions options = clocked_job(3, {"train={steps: null, epochs: 1, batch_size: 2}"});
  options.shards = 1;
  options.data = {{1200}};
  SimJob job(options);
  bool was_late = false;
  job.drop = [&](const protocol::Message& message) {
    const auto* reply = std::get_if<protocol::Reply>(&message);
    was_late = was_late || (reply != nullptr && reply->is_late);
    return false;
  };
  job.run_for(1s);
  job.worker(2).alive = false;
  job.run_for(450ms);
  job.worker(2).alive = true;
  job.run_until([&] { return was_late; });
  job.run_for(20ms);
  job.restart_shard(0);
  job.run_to_end();
  CHECK(broken_guarantee(job) == kNoText);
}

TEST_CASE("fragments are whole variables of about equal size", "[rounds]") {
  const auto starts = [](const std::vector<std::int64_t>& sizes, const std::string& fragments) {
    VariableRegistry registry;
    for (const std::int64_t size : sizes)
      registry.get_variable(std::to_string(registry.variables().size()), {size});
    const sync::ParameterGroups groups =
        elastic_of("{algorithm: async_diloco, fragments: " + fragments + "}")
            .groups(registry.variables(), {}, 2);
    std::vector<int> firsts;
    for (const sync::Fragment& each : groups[sync::kWeights].fragments)
      firsts.push_back(static_cast<int>(each.first));
    return firsts;
  };
  CHECK(starts({10, 1, 10, 1, 10, 1}, "3") == std::vector{0, 2, 4});
  CHECK(starts({100, 1, 1, 1, 1}, "3") == std::vector{0, 1, 3});
  CHECK(starts({10, 10}, "5") == std::vector{0, 1});
  CHECK(starts({1000, 1000}, "auto") == std::vector{0});
  CHECK(starts(std::vector<std::int64_t>(8, 1 << 20), "auto") == std::vector{0, 2, 4, 6});
}

TEST_CASE("automatic momentum grows with the workers, and fades as the run ends", "[rounds]") {
  const auto momentum = [](const sync::RunState& run, const std::string& given = "auto") {
    return elastic_of("{algorithm: async_diloco, outer_momentum: " + given + "}")
        .options_at(run)[1];
  };
  CHECK(momentum({1, 100, 0}) == 0);
  CHECK(momentum({2, 100, 0}) < momentum({8, 100, 0}));
  CHECK(momentum({1000, 100, 0}) < 0.75F);
  CHECK(momentum({8, 100, 0.8}) == momentum({8, 100, 0}));
  CHECK(momentum({8, 10, 0.8}) < momentum({8, 100, 0.8}));
  CHECK(momentum({8, 100, 1}) == 0);
  CHECK(momentum({1000, 0, 0}) == 0.5F);
  CHECK(momentum({1, 100, 1}, "0.9") == 0.9F);
  CHECK(elastic_of("{algorithm: diloco, outer_momentum: auto}").options_at({})[1] == 0.9F);
}

TEST_CASE("a move leaves alone the center that a reply still holds", "[exchange]") {
  std::vector center(300, 1.0F);
  ps::MoveLog log(center);
  const protocol::Payload sent = log.published();
  center.assign(center.size(), 2);
  log.publish("int2");
  CHECK(sent.data[299] == 1);
  CHECK(log.published().data[299] == 2);
}

}  // namespace easgd::test
