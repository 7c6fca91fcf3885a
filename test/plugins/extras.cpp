// A plug-in with a model, a data source, and an optimizer that knows nothing of GPUs or rates.

#include <algorithm>
#include <cmath>

#include "easgd/plugin.h"

namespace {

/// Predicts by one logit for each class, whatever the input.
class Prior final : public easgd::Model {
 public:
  explicit Prior(easgd::VariableRegistry& variables)
      : logit_(variables.get_variable("logit", {})) {}

  int classes() const override { return 2; }
  void initialize(float* weights, std::uint64_t /*seed*/) const override {
    *logit_.in(weights) = -1;
  }
  void run(const easgd::Pass& pass) override {
    const float chance = 1 / (1 + std::exp(-*logit_.in(pass.weights)));
    const auto rows = static_cast<float>(pass.rows);
    const auto ones = static_cast<float>(std::count(pass.labels, pass.labels + pass.rows, 1));
    pass.score->loss_sum -= ones * std::log(chance) + (rows - ones) * std::log(1 - chance);
    pass.score->correct += chance > 0.5F ? ones : rows - ones;
    if (pass.gradients != nullptr) *logit_.in(pass.gradients) = chance - ones / rows;
  }

 private:
  easgd::Variable logit_;
};

/// Three labels in four are 1.
class Coins final : public easgd::DataSource {
 public:
  explicit Coins(easgd::Options& options) : values_(options.integer("values", {0, 1000}, 100)) {}

  Outline outline() override { return {{1}, 100}; }
  bool has_eval() const override { return true; }
  easgd::Dataset load(easgd::Split /*split*/) override {
    easgd::Dataset data{
        .sample_shape = {1}, .floats = std::vector<float>(values_), .labels = std::vector(100, 1)};
    std::fill_n(data.labels.begin(), 25, 0);
    return data;
  }

 private:
  std::size_t values_;
};

class Plain final : public easgd::Optimizer {
 public:
  void step(const easgd::Step& step) override {
    easgd::for_each_weight(step,
                           [](easgd::Weight weight) { weight.value -= 0.1F * weight.gradient; });
  }
};

}  // namespace

EASGD_PLUGIN(registries) {
  registries.models.add("prior", [](auto& /*options*/, const auto& /*sample*/, auto& variables) {
    return std::make_unique<Prior>(variables);
  });
  registries.data.add("coins", [](auto& options) { return std::make_unique<Coins>(options); });
  registries.optimizers.add("plain", [](auto& /*options*/) { return std::make_unique<Plain>(); });
}
