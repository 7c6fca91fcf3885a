#pragma once

#include "easgd/optimizer.h"
#include "kernels/update.h"

namespace easgd {

/// An optimizer that is one of the kernels' rules. A worker runs the rule on its device, in the
/// same pass as the elastic snapshot and apply.
class FusedOptimizer final : public Optimizer {
 public:
  FusedOptimizer(kernels::Rule rule, double learning_rate, std::vector<Slot> slots)
      : rule_(rule), learning_rate_(learning_rate), slots_(std::move(slots)) {}

  const kernels::Rule& rule() const { return rule_; }
  /// The rate that the rule takes at this step, Adam's bias correction included.
  float rate(std::int64_t step_number) const;

  std::vector<Slot> slots() const override { return slots_; }
  void step(const Step& step) override;

 private:
  kernels::Rule rule_;
  double learning_rate_;
  std::vector<Slot> slots_;
};

}  // namespace easgd
