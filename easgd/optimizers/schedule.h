#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "easgd/options.h"

namespace easgd {

/// What multiplies the learning rate, by the steps of all workers together.
class Schedule {
 public:
  Schedule() = default;
  /// Reads `optimizer.schedule`. Throws InputError.
  explicit Schedule(Options options);

  /// Whether it takes its length from the job's budget.
  bool needs_budget() const { return kind_ == Kind::kCosine && !decay_steps_; }
  double warmup_steps() const { return warmup_steps_; }
  /// For the step that follows `done` of `budget`. Always above zero.
  double factor(std::uint64_t done, std::uint64_t budget) const;

 private:
  enum class Kind { kConstant, kStep, kExponential, kCosine };

  double decay(double done, double budget) const;

  Kind kind_ = Kind::kConstant;
  double warmup_steps_ = 0;
  std::vector<double> boundaries_;
  std::optional<double> decay_steps_;
  double decay_rate_ = 1;
  bool staircase_ = false;
  double alpha_ = 0;
};

}  // namespace easgd
