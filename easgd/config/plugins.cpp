#include "easgd/config/plugins.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include "easgd/base/config_reading.h"
#include "easgd/base/file.h"
#include "easgd/plugin.h"

namespace easgd {

void load_plugin(const std::string& path, Registries& registries) {
  if (!file_exists(path))
    throw InputError(
        fmt::format("there is no file {}; build the plug-in, or correct its path", path));
  void* library = ::dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr) {
    throw InputError(
        fmt::format("cannot load a plug-in ({}); build it against this easgd", ::dlerror()));
  }
  auto* version = reinterpret_cast<int (*)()>(::dlsym(library, "easgd_plugin_version"));
  auto* add = reinterpret_cast<void (*)(Registries&)>(::dlsym(library, "easgd_register_plugin"));
  if (version == nullptr || add == nullptr) {
    throw InputError(fmt::format("{} is not a plug-in: it has no EASGD_PLUGIN function", path));
  }
  if (version() != kPluginVersion) {
    throw InputError(fmt::format(
        "{} was built for plug-in version {}, and this easgd has version {}; build it again", path,
        version(), kPluginVersion));
  }
  try {
    add(registries);
  } catch (const std::exception& failure) {
    throw InputError(fmt::format("{}: {}", path, failure.what()));
  }
}

void load_plugins(const Flags& flags, Registries& registries) {
  for (const std::string& path : flags.texts("plugin"))
    load_plugin(absolute_path(path), registries);
}

void load_plugins(Options config, Registries& registries) {
  if (!config.has("plugins")) return;
  for (const std::string& path : config.paths("plugins")) {
    config::blame(config, "plugins", [&] { load_plugin(path, registries); });
  }
}

}  // namespace easgd
