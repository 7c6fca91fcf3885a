#include "easgd/optimizers/built_in.h"

#include "easgd/optimizers/fused_optimizer.h"

namespace easgd {
namespace {

std::unique_ptr<Optimizer> fused(kernels::Rule rule, double rate, std::vector<Slot> slots) {
  return std::make_unique<FusedOptimizer>(rule, rate, std::move(slots));
}

/// For a value under a root or a division, which must still be above zero as a float32.
float positive_float(Options& options, std::string_view key, double fallback) {
  const auto value = static_cast<float>(options.number(key, Range::above(0), fallback));
  if (value < std::numeric_limits<float>::min()) options.fail(key, "is zero in float32; raise it");
  return value;
}

std::unique_ptr<Optimizer> make_sgd(Options& options) {
  return fused(kernels::Sgd{}, options.number("learning_rate", Range::above(0)), {});
}

std::unique_ptr<Optimizer> make_adagrad(Options& options) {
  const double rate = options.number("learning_rate", Range::above(0));
  return fused(kernels::Adagrad{}, rate,
               {{"accumulator", positive_float(options, "initial_accumulator_value", 0.1)}});
}

std::unique_ptr<Optimizer> make_adam(Options& options) {
  const double rate = options.number("learning_rate", Range::above(0), 0.001);
  const kernels::Adam rule{static_cast<float>(options.number("beta1", Range::fraction(), 0.9)),
                           static_cast<float>(options.number("beta2", Range::fraction(), 0.999)),
                           positive_float(options, "epsilon", 1e-8)};
  return fused(rule, rate, {{"m"}, {"v"}});
}

}  // namespace

void register_built_in_optimizers(OptimizerRegistry& registry) {
  registry.add("sgd", make_sgd);
  registry.add("adagrad", make_adagrad);
  registry.add("adam", make_adam);
}

}  // namespace easgd
