#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "easgd/options.h"
#include "easgd/registry.h"

namespace easgd {

namespace kernels {
class Device;
}

/// State that an optimizer keeps for every weight. The worker allocates and saves it.
struct Slot {
  std::string name;
  float initial_value = 0;
};

/// One update of all weights. The spans are of equal length, and include the padding between
/// variables, where gradients are zero. They are in a GPU's memory if `cuda_stream` is set.
struct Step {
  std::span<float> weights;
  std::span<const float> gradients;
  std::span<const std::span<float>> slots;  ///< In the order of `Optimizer::slots()`.
  std::int64_t number = 1;                  ///< Counts this worker's steps from 1.
  float rate_factor = 1;                    ///< The schedule's, to multiply the learning rate by.
  void* cuda_stream = nullptr;              ///< A `cudaStream_t` of the current GPU.
  kernels::Device* device = nullptr;        ///< Internal.
};

/// The inner optimizer, which moves a worker's replica between exchanges. All its state belongs in
/// its slots: a worker with several GPUs calls `step` once for each, and saves nothing else.
class Optimizer {
 public:
  virtual ~Optimizer() = default;
  /// Their names differ.
  virtual std::vector<Slot> slots() const { return {}; }
  /// Giving one promises to honour `Step::rate_factor`. Schedules, weight decay and TensorFlow's
  /// rho need it.
  virtual std::optional<double> learning_rate() const { return std::nullopt; }
  /// Whether `step` can take a GPU's memory. There it only enqueues, and never waits.
  virtual bool runs_on_gpu() const { return false; }
  virtual void step(const Step& step) = 0;
};

/// Reads its own keys from the config's `optimizer` section.
using OptimizerFactory = std::function<std::unique_ptr<Optimizer>(Options& options)>;
using OptimizerRegistry = Registry<OptimizerFactory>;

/// The optimizer that a section names with its key `name`, as a wrapper needs for its inner one.
std::unique_ptr<Optimizer> make_optimizer(const OptimizerRegistry& registry, Options options);

/// A built-in one from text, such as "{name: adagrad, learning_rate: 0.02}". Throws InputError.
std::unique_ptr<Optimizer> make_optimizer(std::string_view yaml);

}  // namespace easgd
