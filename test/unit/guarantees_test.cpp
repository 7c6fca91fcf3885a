// The guarantees of docs/failures.md, in the seeded simulator.

#include <fmt/format.h>

#include <algorithm>
#include <cstdlib>

#include "test/support/checks.h"
#include "test/support/sim_strikes.h"
#include "worker/chief/deputy.h"

namespace easgd::test {
namespace {

using namespace std::chrono_literals;

bool mentions(const std::string& text, const std::string& part) {
  return text.find(part) != std::string::npos;
}

SimJobOptions one_pass(std::uint32_t workers, SimData data,
                       std::vector<std::string> settings = {}) {
  settings.insert(settings.begin(),
                  fmt::format("train={{steps: null, batch_size: 4, epochs: {}}}", data.epochs));
  return {.shards = 2, .workers = workers, .settings = settings, .data = std::move(data)};
}

/// Runs it to its end, and gives the samples that were repeated.
std::uint64_t check_covered(SimJob& job) {
  job.run_to_end();
  INFO(job.logs());
  REQUIRE(broken_guarantee(job) == kNoText);
  return job.disk.summary->missed_and_repeated.value().second;
}

std::uint64_t outliers_of(const SimJob& job) { return job.disk.summary.value().work.outliers; }

}  // namespace

// EASGD_SEEDS=FIRST-LAST tries others, and EASGD_ALGORITHM=NAME only that algorithm.
TEST_CASE("every guarantee holds under any schedule of faults", "[guarantees]") {
  const char* given = std::getenv("EASGD_SEEDS");
  char* dash = nullptr;
  const std::uint64_t first = given != nullptr ? std::strtoull(given, &dash, 10) : 1;
  const std::uint64_t last = given == nullptr ? seeds_to_try(120)
                             : *dash == '-'   ? std::strtoull(dash + 1, nullptr, 10)
                                              : first;
  for (std::uint64_t seed = first; seed <= last; ++seed) {
    const Story story = strike(seed);
    INFO("seed " << seed << (first == last ? "\n" + story.events : ""));
    CHECK(story.broken_guarantee == kNoText);
  }
}

TEST_CASE("a seed gives the same story every time", "[guarantees]") {
  CHECK(strike(1).events == strike(1).events);
  CHECK(strike(1).events != strike(2).events);
}

TEST_CASE("a calm job repeats under one batch a worker, however uneven", "[guarantees]") {
  for (const SimData& data : {SimData{{1001}, 0, false, 2}, SimData{{700, 0, 13, 90}, 32, false, 1},
                              SimData{{333}, 50, false, 3}, SimData{{500, 7, 41}, 0, true, 2}}) {
    for (const char* setting :
         {"elastic.algorithm=easgd", "elastic.algorithm=diloco", "train.deterministic=true"}) {
      CAPTURE(data.lengths, setting);
      SimJob job(one_pass(3, data, {setting}));
      job.step_times = {10ms, 20ms, 80ms};
      CHECK(check_covered(job) < 3UL * 4);
      CHECK(job.steps_taken * 4 < data.epochs * data.samples() + 3UL * 4);
      CHECK(job.disk.summary->alarm == kNoText);
    }
  }
}

TEST_CASE("workers finish their own files together, or an alarm says who did not", "[guarantees]") {
  for (const std::string setting :
       {"elastic.algorithm=easgd", "elastic.algorithm=diloco", "train.deterministic=true"}) {
    CAPTURE(setting);
    SimJob job(one_pass(3, {{4000, 1000, 2000}, 0, true}, {setting}));
    job.step_times = {20ms, 10ms, 30ms};
    const auto steps_of = [&](std::size_t rank) { return job.worker(rank).state.work.steps; };
    job.run_until([&] { return steps_of(0) == 1000 || steps_of(1) == 250 || steps_of(2) == 500; });
    const std::uint64_t steps_left = 1750 - job.steps_taken;
    check_covered(job);
    const bool is_paced = setting.starts_with("elastic");
    CHECK((steps_left < 50) == is_paced);
    CHECK(mentions(job.disk.summary->alarm, "task:1 finished its own files") == !is_paced);
    // The slowest sets the job's time, as it would alone.
    if (setting.ends_with("easgd")) CHECK(job.disk.summary->work.seconds < 1.05 * 20);
  }
}

TEST_CASE("a death repeats about a second's work, whoever dies", "[guarantees]") {
  for (const char* tables : {"elastic.sparse=true", "elastic.sparse=false"}) {
    for (const std::string victim : {"worker", "host", "chief", "shard 0", "shard 1"}) {
      CAPTURE(tables, victim);
      SimJob job(one_pass(3, {{6000}}, {tables}));
      job.run_for(5s);
      if (victim == "worker" || victim == "host") job.restart_worker(1, victim == "worker");
      if (victim == "chief") job.restart_chief();
      if (victim.starts_with("shard")) job.restart_shard(victim.back() - '0');
      check_covered(job);
      CHECK(job.steps_taken <= 1500 + 50);  // A worker takes 50 in a second.
    }
  }
}

TEST_CASE("whoever hears that the budget is spent also keeps the count", "[guarantees]") {
  SimJob job({.shards = 2, .workers = 2});
  job.run_until([&] { return job.steps_taken > 300; });
  job.worker(1).cut_off = true;
  job.run_until([&] { return job.shard(1).phase() > protocol::Phase::kTraining; });
  job.kill(job.chief(), true);
  job.restart_worker(0);
  job.restart_shard(0);
  job.worker(1).cut_off = false;
  job.restart_chief();
  job.run_for(20s);
  REQUIRE(job.disk.summary);
  CHECK(job.disk.summary->work.steps >= 400);
  CHECK(job.disk.summary->alarm == kNoText);
}

TEST_CASE("a worker that sleeps through a shard's life does not vouch for its rows",
          "[guarantees]") {
  for (const bool chief_is_late : {false, true}) {
    CAPTURE(chief_is_late);
    // Or it would be sent back as stale.
    SimJob job(one_pass(2, {{8000, 8000}, 0, true}, {"elastic.outlier_ratio=none"}));
    job.run_for(3500ms);
    job.worker(1).alive = false;
    job.restart_shard(0);
    job.restart_shard(1);
    job.run_for(20s);
    if (chief_is_late) job.chief().cut_off = true;
    job.restart_shard(0);
    job.restart_shard(1);
    job.worker(1).alive = true;
    job.run_for(3s);
    job.chief().cut_off = false;
    check_covered(job);
  }
}

TEST_CASE("a resumed job goes on through the same pass, with any number of workers",
          "[guarantees]") {
  for (const SimData& data : {SimData{{2000}}, SimData{{900, 1100}, 64}}) {
    SimJob first(one_pass(3, data));
    first.run_for(1500ms);
    first.chief().stopping = true;
    for (std::size_t rank = 0; rank < 3; ++rank) first.worker(rank).stopping = true;
    for (std::size_t shard = 0; shard < 2; ++shard) first.shard(shard).interrupt(first.now());
    first.run_to_end();
    const std::uint64_t missed = first.disk.summary->missed_and_repeated->first;
    CHECK(missed > 0);
    CHECK(missed == first.missed_in(*first.disk.model).size());
    first.disk.earlier_steps = first.steps_taken;
    SimJob second(one_pass(5, data), first.disk);
    CHECK(check_covered(second) < 5UL * 4);
  }
}

TEST_CASE("data that only a lost worker can read raises an alarm, and is waited for",
          "[guarantees]") {
  SimJob job(one_pass(2, {{100, 900}, 0, true}));
  job.run_for(1s);
  job.kill(job.worker(1), false);
  job.run_for(15s);
  CHECK(mentions(job.worker(0).status().alarm, "/job:worker/task:1 (part 1)"));
  SECTION("it comes back") {
    job.restart_worker(1);
    check_covered(job);
    CHECK_FALSE(mentions(job.disk.summary->alarm, "part 1"));
  }
  SECTION("it does not") {
    job.run_to_end();
    CHECK(job.chief().exit_code == ExitCode::kPeerUnreachable);
    CHECK(mentions(job.disk.summary->alarm, "part 1"));
    CHECK(job.disk.summary->missed_and_repeated->first >= job.missed_in(*job.disk.model).size());
  }
}

TEST_CASE("progress outlives the only server, the chief and a worker together", "[guarantees]") {
  SimJob job({.workers = 2, .settings = {"train.steps=2000"}});
  job.run_until([&] { return job.steps_taken > 1500; });
  job.restart_shard(0);
  job.restart_chief();
  job.restart_worker(0);
  job.run_to_end();
  CHECK(broken_guarantee(job) == kNoText);
  CHECK(job.disk.summary->work.steps == 2000);
  CHECK(job.steps_taken < 2100);
}

TEST_CASE("a job that is stopped as a server comes back keeps its progress", "[guarantees]") {
  for (const char* algorithm : {"easgd", "diloco"}) {
    for (const std::size_t shard : {0, 1}) {
      for (const Duration stopped_after : {0ms, 50ms}) {
        CAPTURE(algorithm, shard, to_seconds(stopped_after));
        SimJob job(one_pass(
            2, {{20000}},
            {std::string("elastic.algorithm=") + algorithm, "checkpoint.every_seconds=1"}));
        job.run_for(5s);
        job.stop_shard(shard);
        job.run_for(15s);
        const std::uint64_t steps = job.steps_taken;
        job.restart_shard(shard);
        job.run_for(stopped_after);
        for (const std::size_t each : {0, 1}) job.shard(each).interrupt(job.now());
        job.chief().stopping = job.worker(0).stopping = job.worker(1).stopping = true;
        job.run_to_end();
        INFO(job.logs());
        CHECK(job.disk.checkpoints.back().manifest.work.steps >= steps);
      }
    }
  }
}

TEST_CASE("a center that no replica has is taken again from the chief's copy", "[guarantees]") {
  SimJob job({.settings = {"train.steps=1000", "checkpoint.every_seconds=5"}});
  job.run_for(8s);
  const std::uint64_t lost = job.steps_taken - job.disk.checkpoints.back().manifest.work.steps;
  job.restart_shard(0);
  job.restart_worker(0);
  job.run_to_end();
  CHECK(broken_guarantee(job) == kNoText);
  CHECK(job.steps_taken == 1000 + lost);
  CHECK(mentions(job.chief().log, "no live worker can refill it"));
}

TEST_CASE("a worker takes the chief's place within two leases", "[guarantees]") {
  for (const Duration when : {1ms, 3000ms}) {
    SimJob job(one_pass(3, {{20000}}));
    job.run_for(when);
    job.chief().alive = false;
    job.run_for(20s);
    CHECK(job.disk.holder->stands_in);
    job.chief().alive = true;  // It was only frozen.
    check_covered(job);
    CHECK(mentions(job.chief().log, "another task has taken over"));
    CHECK(job.disk.holder->term == 2);
  }
}

TEST_CASE("an evaluator's claims do not put a takeover off, and a rival's do", "[guarantees]") {
  CenterView view{.reachable = true};
  view.generation = 1;
  for (const bool is_brief : {true, false}) {
    worker::Deputy deputy("ours", 10s, 0);
    FolderClaim::Holder last{.servers = "ours", .is_brief = is_brief, .is_released = true};
    for (int second = 0; second < 20; ++second, ++last.term) {
      const Instant now = Instant() + 1h + second * 1s;
      CHECK(deputy.takes_over(now, view, last) == (is_brief && second >= 8));
    }
  }
}

TEST_CASE("two bad workers of eight spoil nothing, and are named", "[guarantees]") {
  for (const auto& algorithm : sync::algorithms()) {
    if (algorithm.second.exchanges_once) continue;
    for (const Duration from : {0s, 2s}) {
      CAPTURE(algorithm.first, from.count());
      SimJobOptions options = one_pass(
          8, {{8000}}, {"elastic.algorithm=" + algorithm.first, "elastic.outer_momentum=0.5"});
      if (algorithm.first == "downpour")
        options.settings.emplace_back("elastic.communication_period=2");
      SimJob job(options);
      job.run_for(from);
      job.gradient_factors[0] = job.gradient_factors[1] = 1e6;
      check_covered(job);
      for (const protocol::TrainerRecord& row : job.disk.summary->workers)
        CHECK((row.work.outliers > 0) == (row.rank < 2));
      CHECK(mentions(job.disk.summary->alarm, "/job:worker/task:0, /job:worker/task:1"));
    }
  }
}

TEST_CASE("a job whose only steps diverge fails, however few they are", "[guarantees]") {
  for (const int steps : {1, 2, 10, 11, 12, 25}) {
    for (std::uint64_t seed = 1; seed <= 10; ++seed) {
      CAPTURE(steps, seed);
      SimJob job({.shards = 2,
                  .settings = {fmt::format("train.steps={}", steps)},
                  .faults = {.max_delay = 20ms},
                  .seed = seed});
      job.gradient_factors = {1e30F};
      job.run_to_end();
      CHECK(job.disk.summary.value().outcome == protocol::Outcome::kFailed);
    }
  }
}

TEST_CASE("a job whose last data only a bad worker has fails, and says why", "[guarantees]") {
  SimJob job(one_pass(3, {{400, 400, 400}, 0, true}));
  job.gradient_factors[2] = 1e6;
  job.run_to_end();
  CHECK(job.chief().exit_code == ExitCode::kFailed);
  CHECK(mentions(job.disk.summary->reason, "elastic.outlier_ratio"));
  CHECK(std::abs(job.disk.checkpoints.back().center.front() - SimJob::kOptimum) < 1);
}

TEST_CASE("an update that is large for every worker is no outlier", "[guarantees]") {
  SimJob job({.workers = 4, .settings = {"train.steps=1000"}});
  job.run_for(2s);
  std::ranges::fill(job.gradient_factors, 1e4F);
  job.run_to_end();
  CHECK(job.chief().exit_code == ExitCode::kFinished);
  CHECK(outliers_of(job) == 0);
}

TEST_CASE("a sample that makes an outlier of whoever takes it holds no job up", "[guarantees]") {
  SimJob job(one_pass(4, {{2000}}));
  job.wild_mark = 1000;
  job.run_to_end();
  CHECK(job.chief().exit_code == ExitCode::kFinished);
  CHECK(job.missed_in(*job.disk.model).empty());
  CHECK(outliers_of(job) > 0);
}

TEST_CASE("a thawed worker does not drag the center back, and a slow one is let be",
          "[guarantees]") {
  for (const Duration pause : {5s, 30s}) {
    SimJob job({.workers = 3, .settings = {"train.steps=1e6"}});
    job.drift = 1e-3F;
    job.step_times[1] = 400ms;
    job.run_for(2s);
    job.worker(2).alive = false;
    job.run_for(pause * 2);
    const float before = job.center(job.layout()).front();
    job.worker(2).alive = true;
    float least = before;
    const Instant end = job.now() + 20s;
    job.run_until([&] {
      least = std::min(least, job.center(job.layout()).front());
      return job.now() > end;
    });
    CHECK(least > before - 0.05F * (before - SimJob::kStart));
    CHECK(mentions(job.worker(2).log, "has fallen far behind"));
    CHECK(job.worker(1).state.work.reseeds == 0);
  }
}

TEST_CASE("a center that gets far worse raises an alarm, and a sound checkpoint is kept",
          "[guarantees]") {
  SimJob job(one_pass(1, {{4000}}));
  job.run_for(9s);
  job.gradient_factors[0] = 1e6;
  job.run_for(1s);
  job.gradient_factors[0] = 0;
  job.run_to_end();
  CHECK(mentions(job.disk.summary->alarm, "the center has got far worse"));
  const std::vector<float>& kept = job.disk.checkpoints.at(job.disk.pinned.value()).center;
  CHECK(std::abs(kept.front() - SimJob::kOptimum) < 0.5F);

  SimJob resumed(one_pass(1, {{4000}, 0, false, 2}), job.disk);
  resumed.run_to_end();
  CHECK(mentions(resumed.disk.summary->alarm, "got far worse earlier in this run"));
}

TEST_CASE("a kill every 15 seconds leaves a round's survivors nine tenths of their speed",
          "[guarantees]") {
  const auto steps_of_survivor = [](bool kills) {
    SimJob job({.workers = 3, .settings = {"elastic.algorithm=diloco", "train.steps=1e6"}});
    for (int kill = 0; kill < 4; ++kill) {
      if (kills && kill > 0) job.restart_worker(2);
      job.run_for(15s);
    }
    return static_cast<double>(job.worker(0).state.work.steps);
  };
  CHECK(steps_of_survivor(true) > 0.9 * steps_of_survivor(false));
}

}  // namespace easgd::test
