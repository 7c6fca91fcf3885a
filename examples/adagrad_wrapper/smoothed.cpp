// An optimizer that wraps another, Adagrad by default, and feeds it a running mean of the gradient.

#include <easgd/plugin.h>

/// Written once, for the CPU and for GPUs.
struct Smooth {
  float decay;
  EASGD_RULE void operator()(easgd::Weight weight) const {
    weight.slot(0) = decay * weight.slot(0) + (1 - decay) * weight.gradient;
  }
};

class Smoothed final : public easgd::Optimizer {
 public:
  Smoothed(easgd::Options& options, const easgd::OptimizerRegistry& known)
      : rule_{static_cast<float>(options.number("smoothing", easgd::Range::fraction(), 0.5))},
        inner_(known.at(options.choice("inner", {"adagrad", "adam", "rmsprop", "sgd"}, "adagrad"))(
            options)) {}

  std::vector<easgd::Slot> slots() const override {
    std::vector<easgd::Slot> all = inner_->slots();
    all.insert(all.begin(), {"mean_gradient"});
    return all;
  }
  std::optional<double> learning_rate() const override { return inner_->learning_rate(); }
  bool runs_on_gpu() const override { return easgd::kHasCudaVariant && inner_->runs_on_gpu(); }

  void step(const easgd::Step& step) override {
    easgd::for_each_weight(step, rule_);
    easgd::Step smoothed = step;
    smoothed.gradients = step.slots[0];
    smoothed.slots = step.slots.subspan(1);
    inner_->step(smoothed);
  }

 private:
  Smooth rule_;
  std::unique_ptr<easgd::Optimizer> inner_;
};

EASGD_PLUGIN(registries) {
  registries.optimizers.add("smoothed", [&registries](easgd::Options& options) {
    return std::make_unique<Smoothed>(options, registries.optimizers);
  });
}
