// Each algorithm, through real shards, against its equations in plain doubles.

#include <array>
#include <cmath>
#include <thread>

#include "easgd/sync/settings.h"
#include "test/support/checks.h"
#include "test/support/team.h"

namespace easgd::test {
namespace {

constexpr int kWorkers = 3;
constexpr int kSteps = 11;  ///< For each, so that the last period is cut short.
constexpr int kPeriod = 3;
constexpr double kRate = 0.1;
constexpr double kAlpha = 0.25;
constexpr double kStart = 2;

double gradient(int worker, double x) { return (1 + worker) * x - worker; }

struct Equations {
  void step(const std::string& algorithm) {
    for (int i = 0; i < kWorkers; ++i) {
      const double momentum = algorithm == "eamsgd" ? 0.9 : 0;
      v[i] = momentum * v[i] - kRate * gradient(i, x[i] + momentum * v[i]);
      x[i] += v[i];
      moved[i] += v[i];
    }
  }

  void exchange(const std::string& algorithm) {
    const double old = c;
    if (algorithm == "local_sgd" || algorithm == "independent" || algorithm == "diloco") {
      const double delta = c - (x[0] + x[1] + x[2]) / kWorkers;
      outer = 0.9 * outer + delta;
      c -= algorithm == "diloco" ? 0.7 * (delta + 0.9 * outer) : delta;
      x.fill(c);
      return;
    }
    for (int i = 0; i < kWorkers; ++i) {
      if (algorithm == "delayed_nesterov") {
        const double g = -std::exchange(moved[i], 0);
        c -= 0.7 * g / 3;
        sum += g;
        if (i == 2) c -= 0.7 * 0.5 * (outer = 0.5 * outer + std::exchange(sum, 0) / 3);
        x[i] = c;
        continue;
      }
      if (algorithm == "downpour") {
        x[i] = c += std::exchange(moved[i], 0);
        continue;
      }
      const double d = kAlpha * (x[i] - (algorithm == "easgd_sync" ? old : c));
      x[i] -= d;
      c += d;
    }
  }

  double c = kStart;
  double outer = 0;
  double sum = 0;
  std::array<double, kWorkers> x{kStart, kStart, kStart};
  std::array<double, kWorkers> v{};
  std::array<double, kWorkers> moved{};
};

std::vector<float> train(const std::string& elastic) {
  VariableRegistry variables;
  variables.get_variable("x", {2});  // One weight on each shard.
  Team team(kWorkers, "{name: sgd, learning_rate: 0.1}", variables,
            {kPeriod, kAlpha, {}, "train: {steps: 33, deterministic: true}\nelastic: " + elastic});
  team[0].weights()[0] = team[0].weights()[1] = kStart;
  team.together([](ElasticAverageOptimizer& worker) {
    while (worker.running()) {
      for (const int i : {0, 1})
        worker.gradients()[i] =
            static_cast<float>(gradient(worker.task().index, worker.weights()[i]));
      worker.step();
    }
    worker.finish();
  });
  for (int rank = 0; rank < kWorkers; ++rank) {
    CHECK(team[rank].steps() == kSteps);
    CHECK(team[rank].weights()[1] == team[0].weights()[1]);  // All end with the center.
  }
  return {team[0].weights()[0], team[0].weights()[1]};
}

std::string warning_for(const std::string& elastic, std::size_t workers, double rate,
                        double rho = 0) {
  return read_elastic(Options::parse(elastic)).stability_warning(workers, rate, rho);
}

}  // namespace

TEST_CASE("every algorithm follows its equations", "[algorithms][threads]") {
  REQUIRE(sync::algorithms().contains("delayed_nesterov"));
  for (const auto& entry : sync::algorithms()) {
    const std::string& algorithm = entry.first;
    if (entry.second.has_clocked_rounds) continue;  // They are in clocked_rounds_test.cpp.
    CAPTURE(algorithm);
    Equations expected;
    for (int step = 1; step <= kSteps; ++step) {
      expected.step(algorithm);
      if (step == kSteps || (step % kPeriod == 0 && algorithm != "independent"))
        expected.exchange(algorithm);
    }
    check_close(train("{overlap: false, algorithm: " + algorithm + "}"),
                std::vector(2, static_cast<float>(expected.c)), 1e-5);
  }
}

TEST_CASE("a deterministic overlap applies each result one period later", "[algorithms][threads]") {
  Equations expected;
  std::array<double, kWorkers> owed{};
  for (int step = 1; step <= kSteps; ++step) {
    expected.step("easgd");
    if (step % kPeriod != 0 && step != kSteps) continue;
    for (int i = 0; i < kWorkers; ++i) {
      expected.x[i] -= owed[i];
      expected.c += owed[i] = kAlpha * (expected.x[i] - expected.c);
    }
  }
  check_close(train("{overlap: true}"), std::vector(2, static_cast<float>(expected.c)), 1e-5);
}

TEST_CASE("loops of their own meet in clocked rounds, on two bits", "[algorithms][threads]") {
  VariableRegistry variables;
  for (const char* name : {"x", "y"}) variables.get_variable(name, {16});
  Team team(
      kWorkers, "{name: sgd, learning_rate: 0.02}", variables,
      {.config =
           "train: {steps: 900}\nelastic: {algorithm: async_diloco, wire: int2, fragments: 2}"});
  team.together([](ElasticAverageOptimizer& worker) {
    for (; worker.running(); worker.step()) {
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
      for (std::size_t i = 0; i < 32; ++i)
        worker.gradients()[i] = worker.weights()[i] - static_cast<float>(i % 5);
    }
    worker.finish();
  });
  for (std::size_t i = 0; i < 32; ++i) {
    CHECK(std::abs(team[0].weights()[i] - static_cast<float>(i % 5)) < 0.2F);
    CHECK(team[1].weights()[i] == team[0].weights()[i]);
  }
}

TEST_CASE("a worker whose step hangs holds nobody up", "[algorithms]") {
  VariableRegistry variables;
  variables.get_variable("x", {2});
  for (const std::string algorithm : {"easgd", "local_sgd"}) {
    Team team(2, "{name: sgd, learning_rate: 0.1}", variables,
              {.config = "train: {steps: 100}\nelastic: {algorithm: " + algorithm + "}"}, 3);
    team.together([](ElasticAverageOptimizer& worker) {
      if (!worker.running() || worker.task().index == 1) return;
      for (; worker.running(); worker.step()) {
      }
      worker.finish();
    });
    CHECK(team[0].steps() == 100);
  }
}

TEST_CASE("settings outside the stability bound draw a warning", "[algorithms]") {
  CHECK(warning_for("{}", 100, 0.5).empty());
  CHECK(warning_for("{moving_rate: 0.66}", 2, 1).empty());
  CHECK(warning_for("{moving_rate: 0.67}", 2, 1).find("bound of 0.6667") != std::string::npos);
  CHECK(warning_for("{algorithm: easgd_sync}", 100, 0.1).empty());
  CHECK(warning_for("{algorithm: easgd_sync, moving_rate: 0.3}", 8, 0).find("bound of 0.2222") !=
        std::string::npos);
  CHECK(warning_for("{}", 2, 0.1, 19).find("rho") != std::string::npos);
  CHECK(warning_for("{algorithm: local_sgd, moving_rate: 1}", 8, 1).empty());
}

}  // namespace easgd::test
