#include "easgd/base/modules.h"

#include <dlfcn.h>
#include <fmt/format.h>

#include <filesystem>

namespace easgd {

// This code is in the `lib` folder, in `bin` beside it, or in a Python package above.
void* module_symbol(const std::string& name, const char* symbol) {
  static const char anchor = 0;
  Dl_info own{};
  ::dladdr(&anchor, &own);
  const bool is_shared =
      std::filesystem::path(own.dli_fname).filename().string().find(".so") != std::string::npos;
  const auto folder =
      std::filesystem::canonical(is_shared ? own.dli_fname : "/proc/self/exe").parent_path();
  const std::string file = "libeasgd_" + name + ".so";
  const char* way = std::filesystem::exists(folder / "lib" / file) ? "lib" : "../lib";
  void* library = ::dlopen((folder / way / file).lexically_normal().c_str(), RTLD_NOW);
  void* entry = library != nullptr ? ::dlsym(library, symbol) : nullptr;
  if (entry == nullptr) throw InputError(::dlerror());
  return entry;
}

ArrowModule& arrow_module(const std::string& need) {
  try {
    static ArrowModule* const module = reinterpret_cast<decltype(&easgd_arrow_module)>(
        module_symbol("arrow", "easgd_arrow_module"))(kArrowModuleVersion);
    if (module == nullptr) throw InputError("it is another release's");
    return *module;
  } catch (const InputError& failure) {
    throw StoreFailure(
        fmt::format("{} needs easgd's Arrow module, which `./run build` makes and the packages "
                    "carry ({})",
                    need, failure.what()),
        ExitCode::kBadInput);
  }
}

}  // namespace easgd
