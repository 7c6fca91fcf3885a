#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "easgd/options.h"
#include "easgd/variables.h"
#include "kernels/layer.h"

namespace easgd::worker {

/// One layer of a config, checked against its input.
struct LayerSpec {
  std::function<kernels::LayerShape(int rows)> shape;
  std::size_t output_size = 0;  ///< Of one row.
  std::optional<Variable> weight;
  std::optional<Variable> bias;
  bool only_in_training = false;
};

/// Reads `model.layers`, and declares their variables. Throws InputError.
std::vector<LayerSpec> read_layers(Options& model, const Shape& sample,
                                   VariableRegistry& variables);

}  // namespace easgd::worker
