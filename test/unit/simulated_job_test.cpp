// The real workers and chief, in the seeded simulator.

#include <algorithm>

#include "test/support/checks.h"
#include "test/support/sim_strikes.h"

namespace easgd::test {
namespace {

using namespace std::chrono_literals;

std::pair<float, float> extremes(const SimJob& job, const std::vector<float>& arena) {
  const auto [least, most] = std::ranges::minmax(job.values_of(arena));
  return {least, most};
}

void check_finished(SimJob& job, std::uint64_t steps) {
  job.run_to_end();
  INFO(job.logs());
  REQUIRE(job.chief().exit_code == ExitCode::kFinished);
  CHECK(job.disk.summary.value().work.steps == steps);
  CHECK(broken_guarantee(job) == kNoText);
}

}  // namespace

TEST_CASE("every algorithm finishes and learns on every wire", "[simulation]") {
  for (const auto& algorithm : sync::algorithms()) {
    std::vector<float> exact;
    for (const std::string wire : {"fp32", "bf16", "int8", "int4", "int2"}) {
      CAPTURE(algorithm.first, wire);
      SimJob job({.shards = 2,
                  .workers = 3,
                  .settings = {"elastic.algorithm=" + algorithm.first, "elastic.wire=" + wire,
                               algorithm.second.has_clocked_rounds ? "elastic.fragments=2"
                                                                   : "train.deterministic=true",
                               "train.steps=300"},
                  .faults = {0.1, 0.1, 5ms}});
      check_finished(job, 300);
      for (std::size_t rank = 0; rank < 3; ++rank)
        CHECK(job.worker(rank).exit_code == ExitCode::kFinished);
      const std::vector<float> model = job.values_of(*job.disk.model);
      CHECK(model.front() > SimJob::kStart + 0.5F);
      if (exact.empty()) exact = model;
      check_close(model, exact, 0.02);
    }
  }
}

TEST_CASE("a shard's absence costs a narrow wire no more than float32", "[simulation]") {
  for (const std::string algorithm : {"local_sgd", "diloco", "independent"}) {
    for (const bool restarts : {true, false}) {
      std::vector<float> exact;
      for (const std::string wire : {"fp32", "int8"}) {
        CAPTURE(algorithm, restarts, wire);
        SimJob job({.shards = 2,
                    .workers = 2,
                    .settings = {"elastic={overlap: false, outer_momentum: 0}", "train.steps=80",
                                 "elastic.algorithm=" + algorithm, "elastic.wire=" + wire,
                                 "train.deterministic=true"}});
        job.step_times = {200ms, 200ms};
        job.run_until([&] { return job.worker(0).state.work.steps >= 15; });
        restarts ? job.restart_shard(1) : job.stop_shard(1);
        job.run_until([&] { return job.worker(0).state.work.steps >= 35; });
        job.resume_shard(1);
        check_finished(job, 80);
        const std::vector<float> model = job.values_of(*job.disk.model);
        if (exact.empty()) exact = model;
        check_close(model, exact, 0.005);
      }
    }
  }
}

TEST_CASE("a shard that is away at the end still gets the last steps", "[simulation]") {
  for (const auto& algorithm : sync::algorithms()) {
    CAPTURE(algorithm.first);
    SimJob job({.shards = 2, .workers = 2, .settings = {"elastic.algorithm=" + algorithm.first}});
    job.run_until([&] { return job.steps_taken > 0; });
    job.stop_shard(1);
    job.run_for(20s);
    REQUIRE(job.steps_taken == 400);
    job.resume_shard(1);
    check_finished(job, 400);
    // A change that may have arrived is not sent again.
    if (algorithm.second.worker.sends_changes) continue;
    CHECK(extremes(job, *job.disk.model).first > SimJob::kStart + 0.1F);
  }
}

TEST_CASE("a round whose replies were lost does not make every worker late", "[simulation]") {
  SimJob job({.workers = 2,
              .settings = {"elastic={algorithm: local_sgd, overlap: false}", "train.steps=200",
                           "train.deterministic=true"}});
  job.run_until([&] { return job.steps_taken > 0; });
  job.drop = [](const protocol::Message& m) {
    return !std::holds_alternative<protocol::Request>(m);
  };
  job.run_for(500ms);
  job.stop_shard(0);
  job.run_until([&] { return job.steps_taken == 200; });
  job.run_for(1s);
  job.drop = {};
  job.resume_shard(0);
  check_finished(job, 200);
  CHECK(job.disk.model->front() > SimJob::kStart + 0.6F);  // The first round gave under 0.2.
}

TEST_CASE("workers of different speeds meet the budget exactly", "[simulation]") {
  for (std::uint64_t seed = 1; seed <= 3; ++seed) {
    CAPTURE(seed);
    SimJob job({.workers = 3,
                .settings = {"train.steps=" + std::to_string(300 + seed)},
                .faults = {0.2, 0.2, 50ms},
                .seed = seed});
    job.step_times = {100ms, 200ms, 400ms};
    check_finished(job, 300 + seed);
    CHECK(job.worker(0).state.work.steps > job.worker(2).state.work.steps);
    CHECK(job.worker(2).state.work.steps > 0);
  }
}

TEST_CASE("a dead worker's steps go to the others", "[simulation]") {
  SimJob job({.workers = 2});
  job.run_until([&] { return job.worker(1).state.work.steps > 30; });
  job.worker(1).alive = false;
  check_finished(job, 400);
}

TEST_CASE("a resumed job has the outer momentum of one that never stopped", "[simulation]") {
  const auto run = [](std::uint64_t steps, SimDisk disk) {
    SimJob job({.shards = 2,
                .workers = 2,
                .settings = {"elastic={algorithm: diloco, overlap: false}",
                             "train.deterministic=true", "train.steps=" + std::to_string(steps)}},
               std::move(disk));
    check_finished(job, steps);
    job.disk.earlier_steps = steps;
    return job.disk;
  };
  const float unbroken = run(120, {}).model->front();
  SimDisk half = run(60, {});
  CHECK(run(120, half).model->front() == unbroken);
  std::ranges::fill(half.checkpoints.back().shard_state.at("outer_momentum"), 0);
  CHECK(std::abs(run(120, half).model->front() - unbroken) > 0.1F);
}

TEST_CASE("a restarted shard gets back what is left of the saved outer momentum", "[simulation]") {
  SimJob job({.workers = 2,
              .settings = {"elastic.algorithm=diloco", "checkpoint={every_steps: 100}",
                           "train.steps=2000"}});
  job.run_until([&] { return !job.disk.checkpoints.empty(); });
  const SimDisk::Checkpoint saved = job.disk.checkpoints.back();
  job.run_until([&] { return job.chief().status().total.steps >= saved.manifest.work.steps + 40; });
  std::optional<float> restored;
  job.drop = [&](const protocol::Message& message) {
    const auto* request = std::get_if<protocol::Request>(&message);
    if (request != nullptr && request->operation == protocol::Operation::kRestore &&
        request->offset == 0)
      restored = *request->payload.data;
    return false;
  };
  job.restart_shard(0);
  job.run_until([&] { return restored.has_value(); });
  const float share = *restored / saved.shard_state.at("outer_momentum").front();
  CHECK(share > 0.4F);
  CHECK(share < 0.9F * 0.9F + 1e-3F);  // At least two rounds have passed.
}

TEST_CASE("tables keep a period of their own", "[simulation]") {
  SimJob job({.settings = {"elastic={communication_period: 50, table_period: 2}"}});
  int pushes = 0;
  job.drop = [&](const protocol::Message& message) {
    const auto* request = std::get_if<protocol::Request>(&message);
    pushes += request != nullptr && !request->rows.empty() ? 1 : 0;
    return false;
  };
  check_finished(job, 400);
  CHECK(pushes == 200);
  CHECK(job.disk.summary->work.exchanges == 8);
}

TEST_CASE("a full disk raises an alarm, and a job that cannot save its end fails", "[simulation]") {
  SimJob job({}, {.is_full = true});
  job.run_until([&] { return !job.worker(0).status().alarm.empty(); });
  CHECK_FALSE(job.worker(0).view().ending());
  job.run_to_end();
  CHECK(job.chief().exit_code == ExitCode::kFailed);
  CHECK(job.worker(0).exit_code == ExitCode::kFailed);
}

TEST_CASE("a chief that is stopped alone leaves the job for the next", "[simulation]") {
  SimJob job({.workers = 2, .settings = {"train.steps=2000"}});
  job.run_for(1s);
  job.chief().stopping = true;
  job.run_until([&] { return job.chief().exit_code.has_value(); });
  CHECK(job.chief().exit_code == ExitCode::kTerminated);
  CHECK(job.disk.checkpoints.back().manifest.work.steps > 0);
  job.restart_chief();
  check_finished(job, 2000);
  CHECK(job.chief().log.find("joining the job that is under way") != std::string::npos);
}

}  // namespace easgd::test
