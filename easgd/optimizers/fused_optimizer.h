#pragma once

#include "easgd/optimizer.h"
#include "kernels/update.h"

namespace easgd {

/// An optimizer that is one of the kernels' rules. A worker runs the rule on its device, in the
/// same pass as the elastic snapshot and apply.
class FusedOptimizer final : public Optimizer {
 public:
  struct Spec {
    kernels::Rule rule;
    double learning_rate = 0;
    std::vector<Slot> slots;
    double weight_decay = 0;
    /// Whether a gradient by rows leaves the other rows alone.
    bool lazy = true;
  };

  explicit FusedOptimizer(Spec spec) : spec_(std::move(spec)) {}

  const Spec& spec() const { return spec_; }
  /// What the rule takes at this step, Adam's bias correction included.
  kernels::Rates rates(std::int64_t step_number, double rate_factor) const;

  std::vector<Slot> slots() const override { return spec_.slots; }
  std::optional<double> learning_rate() const override { return spec_.learning_rate; }
  bool runs_on_gpu() const override { return true; }
  void step(const Step& step) override;

 private:
  Spec spec_;
};

}  // namespace easgd
