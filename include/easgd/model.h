#pragma once

#include <cstdint>
#include <functional>
#include <memory>

#include "easgd/options.h"
#include "easgd/registry.h"
#include "easgd/variables.h"

namespace easgd {

/// Sums over samples.
struct Score {
  double loss_sum = 0;
  double correct = 0;
};

/// One batch through a model. Find a variable with `Variable::in(weights)`.
struct Pass {
  int rows = 0;
  const float* inputs = nullptr;         ///< [rows, sample shape...]
  const std::int32_t* labels = nullptr;  ///< [rows], each below `Model::classes()`
  const float* weights = nullptr;
  float* gradients = nullptr;                 ///< Null when evaluating.
  const std::uint64_t* random_key = nullptr;  ///< Differs with each step, worker and seed.
  Score* score = nullptr;
  /// If set, receives the logits, [rows, classes]. A model that leaves it alone gets no AUC, and
  /// cannot predict.
  float* outputs = nullptr;
};

/// A differentiable classifier. It owns no weights, so one model can score a replica or the center.
/// A model that users implement gets host memory and runs on the CPU.
class Model {
 public:
  virtual ~Model() = default;

  virtual int classes() const = 0;
  /// Writes the first weights into a zeroed arena.
  virtual void initialize(float* weights, std::uint64_t seed) const = 0;
  /// Adds the batch to `pass.score`. When training, it also overwrites `pass.gradients` with the
  /// gradient of the batch's mean loss.
  virtual void run(const Pass& pass) = 0;
};

/// Reads its own keys from the config's `model` section, and declares its variables. `sample` is
/// the shape of one input, with channels last.
using ModelFactory = std::function<std::unique_ptr<Model>(Options& options, const Shape& sample,
                                                          VariableRegistry& variables)>;
using ModelRegistry = Registry<ModelFactory>;

}  // namespace easgd
