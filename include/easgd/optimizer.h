#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "easgd/options.h"
#include "easgd/registry.h"

namespace easgd {

/// State that an optimizer keeps for every weight. The worker allocates and saves it.
struct Slot {
  std::string name;
  float initial_value = 0;
};

/// One update of all weights. The spans are host memory of equal length. They include the padding
/// between variables, where gradients are zero.
struct Step {
  std::span<float> weights;
  std::span<const float> gradients;
  std::span<const std::span<float>> slots;  ///< In the order of `Optimizer::slots()`.
  std::int64_t number = 1;                  ///< Counts this worker's steps from 1.
};

/// The inner optimizer, which moves a worker's replica between exchanges.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  virtual std::vector<Slot> slots() const { return {}; }
  virtual void step(const Step& step) = 0;
};

/// Reads its own keys from the config's `optimizer` section.
using OptimizerFactory = std::function<std::unique_ptr<Optimizer>(Options& options)>;
using OptimizerRegistry = Registry<OptimizerFactory>;

}  // namespace easgd
