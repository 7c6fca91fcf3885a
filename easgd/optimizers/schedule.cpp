#include "easgd/optimizers/schedule.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace easgd {

Schedule::Schedule(Options options) {
  constexpr Range kShrinking{.low = 0, .high = 1, .low_open = true};
  const auto count = [&](const char* key, double least, std::optional<std::int64_t> fallback) {
    return static_cast<double>(options.integer(key, Range::at_least(least), fallback));
  };
  const std::string type =
      options.choice("type", {"constant", "step", "exponential", "cosine"}, "constant");
  warmup_steps_ = count("warmup_steps", 0, 0);
  if (type == "step") {
    kind_ = Kind::kStep;
    boundaries_ = options.numbers("boundaries", Range::at_least(1));
    decay_rate_ = options.number("decay_rate", kShrinking, 0.1);
  } else if (type == "exponential") {
    kind_ = Kind::kExponential;
    decay_steps_ = count("decay_steps", 1, {});
    decay_rate_ = options.number("decay_rate", kShrinking);
    staircase_ = options.flag("staircase", false);
  } else if (type == "cosine") {
    kind_ = Kind::kCosine;
    if (options.has("decay_steps")) decay_steps_ = count("decay_steps", 1, {});
    alpha_ = options.number("alpha", {0, 1}, 0);
  }
}

double Schedule::factor(std::uint64_t done, std::uint64_t budget) const {
  constexpr double kLeast = 1e-9;  // Ftrl divides by the rate.
  const auto steps = static_cast<double>(done);
  if (steps < warmup_steps_) return (steps + 1) / warmup_steps_;
  return std::max(decay(steps, static_cast<double>(budget)), kLeast);
}

double Schedule::decay(double done, double budget) const {
  const double progress =
      (done - warmup_steps_) / decay_steps_.value_or(std::max(budget - warmup_steps_, 1.0));
  switch (kind_) {
    case Kind::kStep:
      return std::pow(decay_rate_, std::count_if(boundaries_.begin(), boundaries_.end(),
                                                 [&](double at) { return done >= at; }));
    case Kind::kExponential:
      return std::pow(decay_rate_, staircase_ ? std::floor(progress) : progress);
    case Kind::kCosine:
      return alpha_ + (1 - alpha_) * (1 + std::cos(std::numbers::pi * std::min(progress, 1.0))) / 2;
    case Kind::kConstant:
      break;
  }
  return 1;
}

}  // namespace easgd
