// Fits y = slope * x + intercept with a model and a loop of its own. By itself it trains alone;
// with TF_CONFIG it is whichever task that names, a server too.

#include <easgd/elastic_average_optimizer.h>

#include <cstdio>
#include <random>

int main() try {
  easgd::VariableRegistry variables;
  const easgd::Variable slope = variables.get_variable("slope", {});
  const easgd::Variable intercept = variables.get_variable("intercept", {});

  easgd::ElasticAverageOptimizer optimizer(
      easgd::make_optimizer("{name: adagrad, learning_rate: 0.5}"), variables,
      {.communication_period = 10,
       .moving_rate = 0.3,
       .config = "train: {steps: 4000}",
       .catch_signals = true});
  const float* weights = optimizer.weights().data();
  float* gradients = optimizer.gradients().data();

  std::mt19937 random(optimizer.task().index);
  std::normal_distribution<float> normal;
  while (optimizer.running()) {
    const float x = normal(random);
    const float y = 3 * x - 1 + 0.01F * normal(random);
    const float error = *slope.in(weights)*x + *intercept.in(weights)-y;
    *slope.in(gradients) = error * x;
    *intercept.in(gradients) = error;
    optimizer.step();
  }
  const easgd::ExitCode code = optimizer.finish();
  if (optimizer.is_chief())
    std::printf("slope %.2f, intercept %.2f\n", *slope.in(weights), *intercept.in(weights));
  return static_cast<int>(code);
} catch (const easgd::Error& failure) {
  std::fprintf(stderr, "%s\n", failure.what());
  return static_cast<int>(failure.code());
}
