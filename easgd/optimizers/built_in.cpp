#include "easgd/optimizers/built_in.h"

#include "easgd/optimizers/fused_optimizer.h"

namespace easgd {
namespace {

using Spec = FusedOptimizer::Spec;

constexpr Range kNotNegative{.low = 0, .high = 1e30};

float read_float(Options& options, std::string_view key, Range range,
                 std::optional<double> fallback) {
  return static_cast<float>(options.number(key, range, fallback));
}

/// For a value under a root or a division, which must still be above zero as a float32.
float positive_float(Options& options, std::string_view key, double fallback) {
  const float value = read_float(options, key, Range::above(0), fallback);
  if (value < std::numeric_limits<float>::min()) options.fail(key, "is zero in float32; raise it");
  return value;
}

double read_rate(Options& options, std::optional<double> fallback = {}) {
  return options.number("learning_rate", Range::above(0), fallback);
}

Spec sgd(Options& options) { return {kernels::Sgd{}, read_rate(options)}; }

Spec momentum(Options& options, bool nesterov) {
  const double rate = read_rate(options);
  return {kernels::Momentum{read_float(options, "momentum", Range::fraction(), {}),
                            nesterov || options.flag("use_nesterov", false)},
          rate,
          {{"momentum"}}};
}

Spec adagrad(Options& options) {
  return {kernels::Adagrad{},
          read_rate(options),
          {{"accumulator", positive_float(options, "initial_accumulator_value", 0.1)}}};
}

Spec rmsprop(Options& options) {
  const double rate = read_rate(options);
  const float decay = read_float(options, "decay", Range::fraction(), 0.9);
  const float momentum = read_float(options, "momentum", Range::fraction(), 0);
  const float epsilon = positive_float(options, "epsilon", 1e-10);
  if (options.flag("centered", false)) {
    return {
        kernels::RmsProp<true>{decay, momentum, epsilon}, rate, {{"rms", 1}, {"momentum"}, {"mg"}}};
  }
  return {kernels::RmsProp<false>{decay, momentum, epsilon}, rate, {{"rms", 1}, {"momentum"}}};
}

Spec adam(Options& options) {
  const double rate = read_rate(options, 0.001);
  const kernels::Adam rule{read_float(options, "beta1", Range::fraction(), 0.9),
                           read_float(options, "beta2", Range::fraction(), 0.999),
                           positive_float(options, "epsilon", 1e-8)};
  return {rule, rate, {{"m"}, {"v"}}, 0, options.flag("lazy", false)};
}

Spec adamw(Options& options) {
  Spec spec = adam(options);
  spec.weight_decay = options.number("weight_decay", kNotNegative, 0.004);
  return spec;
}

Spec ftrl(Options& options) {
  const double rate = read_rate(options);
  const kernels::Ftrl rule{
      -read_float(options, "learning_rate_power", {-8, 0}, -0.5),
      read_float(options, "l1_regularization_strength", kNotNegative, 0),
      read_float(options, "l2_regularization_strength", kNotNegative, 0),
      read_float(options, "l2_shrinkage_regularization_strength", kNotNegative, 0)};
  return {rule,
          rate,
          {{"accum", positive_float(options, "initial_accumulator_value", 0.1)}, {"linear"}}};
}

}  // namespace

void register_built_in_optimizers(OptimizerRegistry& registry) {
  const auto add = [&](const char* name, Spec (*read)(Options&)) {
    registry.add(name,
                 [read](Options& given) { return std::make_unique<FusedOptimizer>(read(given)); });
  };
  add("sgd", sgd);
  add("momentum", [](Options& options) { return momentum(options, false); });
  add("nesterov", [](Options& options) { return momentum(options, true); });
  add("adagrad", adagrad);
  add("rmsprop", rmsprop);
  add("adam", adam);
  add("adamw", adamw);
  add("ftrl", ftrl);
}

std::unique_ptr<Optimizer> make_optimizer(const OptimizerRegistry& registry, Options options) {
  const std::string name = options.choice("name", registry.names());
  auto made = registry.at(name)(options);
  if (!made) options.fail("name", "its factory gave no optimizer");
  return made;
}

std::unique_ptr<Optimizer> make_optimizer(std::string_view yaml) {
  OptimizerRegistry registry;
  register_built_in_optimizers(registry);
  const Options options = Options::parse(yaml, "make_optimizer");
  auto made = make_optimizer(registry, options);
  options.reject_unknown();
  return made;
}

}  // namespace easgd
