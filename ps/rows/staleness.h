#pragma once

// Workers that read a common row at about the same time all correct the same error, and together
// would overshoot. These are the two remedies.

#include <algorithm>
#include <array>
#include <cmath>

#include "easgd/tables/server_table.h"

namespace easgd::ps {

/// For Adagrad and Ftrl: adaptive revision (McMahan and Streeter, 2014). The gradients that a row
/// has taken since a worker fetched it count with the worker's as one, so the accumulator gains
/// their cross term, and their steps are cut back to the lower rate. We tell those gradients from
/// how far the row has moved, which needs no state of its own.
struct Revision {
  float rate;
  float least_sum;  ///< The accumulator's first value.

  /// Call it just before the rule's step. `linear` is Ftrl's, or null.
  void revise(std::size_t width, const float* fetched, const float* gradient, float* weights,
              float* sums, float* linear) const {
    constexpr float kLeastKept = 0.9F;  // Of an accumulator, when the gradients oppose.
    for (std::size_t i = 0; i < width; ++i) {
      const float root = std::sqrt(sums[i]);
      const float missed = (fetched[i] - weights[i]) * root / rate;
      sums[i] = std::max({sums[i] + 2 * gradient[i] * missed, kLeastKept * sums[i], least_sum});
      const float last_root = std::sqrt(sums[i] + gradient[i] * gradient[i]);  // After the step.
      const float anchor = last_root > root ? fetched[i] : weights[i];
      weights[i] += (1 - root / last_root) * (anchor - weights[i]);
      if (linear == nullptr) continue;
      // The step anchors its own part of the growth at the weight, so that part is taken back.
      const float own_growth = last_root - std::sqrt(sums[i]);
      linear[i] -= ((last_root - root) * anchor - own_growth * weights[i]) / rate;
    }
  }
};

/// For any other rule: a push counts 1 / n^exponent, where n is the row's pushes that were in
/// flight with it. A rare row's counts in full, and so does a lone worker's.
class RowDamping {
 public:
  explicit RowDamping(float exponent) {
    for (std::size_t n = 0; n < shares_.size(); ++n)
      shares_[n] = std::pow(static_cast<float>(std::max<std::size_t>(n, 1)), -exponent);
  }

  /// Counts a push at this step of the run into the record, and gives its share. A record has its
  /// pushes in sixteenths, and they fade over `window` steps.
  float share_of_push(tables::Record& record, std::uint64_t step, std::uint64_t window) const {
    const std::uint64_t age = step - std::min<std::uint64_t>(step, record.step);
    const std::uint64_t left = age < window ? record.count * (window - age) / window : 0;
    const std::uint64_t count = std::min({left + kOne, (window + 1) * kOne, tables::kMaxCount});
    record.count = count & tables::kMaxCount;
    record.step = step & tables::kMaxStep;
    return shares_[count / kOne];
  }

 private:
  static constexpr std::uint64_t kOne = 16;

  std::array<float, tables::kMaxCount / kOne + 1> shares_{};
};

}  // namespace easgd::ps
