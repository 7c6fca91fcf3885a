#pragma once

#include <algorithm>
#include <cmath>
#include <map>
#include <vector>

#include "easgd/base/time.h"

namespace easgd::ps {

/// Scales down a push whose gradients are far larger than most workers' have lately been. One
/// such push would otherwise freeze its rows for good under Adagrad, or throw them far off.
class PushJudge {
 public:
  /// Gradients vary more than the updates that `outlier_ratio` is for, so the bar is its square.
  /// With 0 nothing is scaled.
  explicit PushJudge(double outlier_ratio) : ratio_(outlier_ratio) {}

  /// `size` is the root mean square of the gradients.
  float scale_for(std::uint32_t rank, double size, Instant now) {
    constexpr double kKept = 0.9;
    Recent& own = recent_[rank];
    own = {std::max(size, kKept * own.size), now};
    const bool is_outlier = ratio_ > 0 && usual_ > 0 && size > ratio_ * ratio_ * usual_;
    if (is_outlier) review(now);  // The others may have grown as much since.
    return is_outlier && usual_ > 0 && size > ratio_ * ratio_ * usual_
               ? static_cast<float>(ratio_ * usual_ / size)
               : 1;
  }

  /// Those that have pushed lately.
  std::size_t workers() const { return recent_.size(); }

  /// Call it many times a second.
  void review(Instant now) {
    std::erase_if(recent_, [&](const auto& entry) {
      return now - entry.second.at > std::chrono::seconds(10);
    });
    std::vector<double> sizes;
    for (const auto& entry : recent_) sizes.push_back(entry.second.size);
    std::ranges::sort(sizes);
    usual_ = sizes.size() > 1 ? sizes[(sizes.size() - 1) / 2] : 0;
  }

 private:
  struct Recent {
    double size = 0;
    Instant at;
  };

  double ratio_;
  std::map<std::uint32_t, Recent> recent_;  ///< By rank.
  double usual_ = 0;
};

}  // namespace easgd::ps
