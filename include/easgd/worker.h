#pragma once

#include "easgd/data.h"
#include "easgd/model.h"
#include "easgd/optimizer.h"

namespace easgd {

/// What a config can name.
struct Registries {
  OptimizerRegistry optimizers;  ///< For `optimizer.name`.
  ModelRegistry models;          ///< For `model.type`.
  DataRegistry data;             ///< For `data.format`.

  static Registries built_in();
};

/// The whole of `easgd-worker`, for a program that adds its own models or optimizers. Returns the
/// exit code.
int worker_main(int argc, const char* const* argv, const Registries& registries);

}  // namespace easgd
