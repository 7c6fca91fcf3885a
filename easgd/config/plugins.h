#pragma once

#include <string>

#include "easgd/config/flags.h"
#include "easgd/worker.h"

namespace easgd {

/// Runs a plug-in's registration. It stays loaded, and `registries` must not move. Throws
/// InputError.
void load_plugin(const std::string& path, Registries& registries);

/// Those that `--plugin` names.
void load_plugins(const Flags& flags, Registries& registries);
/// Those that a config's `plugins` lists.
void load_plugins(Options config, Registries& registries);

}  // namespace easgd
