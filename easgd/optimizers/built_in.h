#pragma once

#include "easgd/optimizer.h"

namespace easgd {

/// With TensorFlow 1's rules, option names and defaults.
void register_built_in_optimizers(OptimizerRegistry& registry);

}  // namespace easgd
