#include <array>
#include <cmath>

#include "easgd/elastic_average_optimizer.h"
#include "easgd/optimizers/schedule.h"
#include "test/support/checks.h"
#include "test/support/small_net.h"

namespace easgd::test {
namespace {

VariableRegistry table_and_bias() {
  VariableRegistry variables;
  variables.get_variable("table", {3, 1});
  variables.get_variable("bias", {1});
  return variables;
}

/// The table after steps from ones, each with a gradient of 1 on one row.
std::vector<float> table_after(const std::string& inner, const std::string& around,
                               const std::vector<std::int64_t>& rows) {
  ElasticAverageOptimizer optimizer(
      make_optimizer(inner), table_and_bias(),
      {.communication_period = 100, .config = "optimizer: " + around});
  std::fill_n(optimizer.weights().begin(), 3, 1.0F);
  for (const std::int64_t row : rows) {
    REQUIRE(optimizer.running());
    optimizer.step(std::array{RowGradient{"table", {&row, 1}, std::array{1.0F}}});
  }
  return {optimizer.weights().begin(), optimizer.weights().begin() + 3};
}

void check_factors(const std::string& schedule, const std::vector<std::uint64_t>& steps,
                   const std::vector<float>& expected) {
  CAPTURE(schedule);
  const Schedule parsed(Options::parse(schedule));
  std::vector<float> factors;
  for (const std::uint64_t done : steps)
    factors.push_back(static_cast<float>(parsed.factor(done, 110)));
  check_close(factors, expected, 1e-6);
}

void check_settings_refused(const std::vector<std::string>& changes,
                            std::initializer_list<std::string> words) {
  check_refused([&] { SmallNet net(changes); }, words);
}

}  // namespace

TEST_CASE("schedules give the documented factors", "[optimizers]") {
  check_factors("{warmup_steps: 4}", {0, 2, 3, 99}, {0.25F, 0.75F, 1, 1});
  check_factors("{type: step, boundaries: [10, 20]}", {9, 10, 19, 20}, {1, 0.1F, 0.1F, 0.01F});
  check_factors("{type: exponential, decay_steps: 10, decay_rate: 0.25}", {0, 5, 20},
                {1, 0.5F, 0.0625F});
  check_factors("{type: exponential, decay_steps: 10, decay_rate: 0.25, staircase: true}", {9, 10},
                {1, 0.25F});
  check_factors("{type: cosine, warmup_steps: 10, alpha: 0.2}", {4, 10, 60, 110, 500},
                {0.5F, 1, 0.6F, 0.2F, 0.2F});
}

TEST_CASE("a schedule, weight decay and L2 reach the weights", "[optimizers]") {
  const std::string sgd = "{name: sgd, learning_rate: 0.5}";
  check_close(table_after(sgd, "{schedule: {warmup_steps: 4}}", {0, 1, 1}),
              std::array{0.875F, 0.375F, 1.0F}, 1e-7);
  check_close(table_after(sgd, "{weight_decay: 0.2}", {1}), std::array{1.0F, 0.4F, 1.0F}, 1e-7);
  check_close(table_after(sgd, "{l2: 0.2}", {1}), std::array{0.9F, 0.4F, 0.9F}, 1e-7);
  check_close(table_after("{name: adamw, learning_rate: 0.1, weight_decay: 0.5}", "{}", {1}),
              std::array{0.95F, 0.85F, 0.95F}, 1e-6);
}

TEST_CASE("Adam moves every row unless it is lazy", "[optimizers]") {
  const float first = table_after("{name: adam}", "{}", {0})[0];
  CHECK(table_after("{name: adam}", "{}", {0, 1})[0] < first);
  CHECK(table_after("{name: adam, lazy: true}", "{}", {0, 1})[0] == first);
}

TEST_CASE("the first pattern that matches gives a variable's multiplier", "[optimizers]") {
  check_close(table_after("{name: sgd, learning_rate: 0.5}",
                          "{gradient_multipliers: {t*e: 0.5, '*': 0}}", {2}),
              std::array{1.0F, 1.0F, 0.75F}, 0);
}

TEST_CASE("bad optimizer settings are refused by name", "[optimizers]") {
  check_settings_refused({"optimizer.gradient_multipliers={fc1.wieght: 2}"},
                         {"matches no variable", "fc1.weight"});
  check_settings_refused({"optimizer.gradient_multipliers={'*': 1, fc1.bias: 0}"},
                         {"fc1.bias", "put it first"});
  check_settings_refused({"optimizer.clip_norm=0"}, {"optimizer.clip_norm"});
  check_settings_refused({"optimizer.clipnorm=1"}, {"did you mean", "clip_norm"});
  check_settings_refused({"optimizer.weight_decay=20"}, {"optimizer.weight_decay", "[0, 20)"});
  check_settings_refused({"optimizer.schedule={type: cosine, decay_rate: 0.5}"},
                         {"decay_rate", "unknown key"});
  check_settings_refused({"optimizer={name: momentum, learning_rate: 1}"},
                         {"optimizer.momentum", "missing"});
  check_settings_refused({"elastic.rho=-1"}, {"elastic.rho", "tensorflow"});
}

TEST_CASE("misuse of the public optimizer is an error, and harms nothing", "[optimizers]") {
  const auto make = [](const ElasticOptions& options) {
    return std::make_unique<ElasticAverageOptimizer>(
        make_optimizer("{name: sgd, learning_rate: 1}"), table_and_bias(), options);
  };
  check_refused([&] { make({.moving_rate = 2}); }, {"elastic.moving_rate"});
  check_refused([&] { make({.config = "train: {epochs: 1}"}); }, {"train.epochs", "steps"});
  check_refused([&] { make({.task = Task{"worker", 1}}); }, {"no cluster"});
  check_refused([] { make_optimizer("{name: adam, beta: 1}"); }, {"beta1"});

  const auto optimizer = make({.communication_period = 1, .moving_rate = 1});
  CHECK_THROWS_AS(optimizer->step(), Error);
  REQUIRE(optimizer->running());
  const auto step_on = [&](const char* name, std::int64_t row, std::size_t values) {
    optimizer->step(std::array{RowGradient{name, {&row, 1}, std::vector(values, 1.0F)}});
  };
  check_refused([&] { step_on("tabel", 0, 1); }, {"no such variable"});
  check_refused([&] { step_on("table", 3, 1); }, {"row 3"});
  check_refused([&] { step_on("table", 0, 2); }, {"need 1 values"});
  step_on("table", 2, 1);
  CHECK(optimizer->finish() == ExitCode::kFinished);
  CHECK(optimizer->weights()[2] == -1);
  CHECK_FALSE(optimizer->running());
}

TEST_CASE("a replica that diverges once starts again from the center, with fresh state",
          "[optimizers]") {
  ElasticAverageOptimizer optimizer(
      make_optimizer("{name: momentum, learning_rate: 1, momentum: 0.5}"), table_and_bias(),
      {.communication_period = 1, .moving_rate = 1, .config = "elastic: {overlap: false}"});
  for (const float gradient : {2.0F, NAN}) {
    REQUIRE(optimizer.running());
    optimizer.gradients()[0] = gradient;
    optimizer.step();
  }
  REQUIRE(optimizer.running());
  CHECK(optimizer.weights()[0] == -2);
  CHECK(optimizer.slot("momentum")[0] == 0);
}

}  // namespace easgd::test
