#include "kernels/gpu_module.h"

#include <dlfcn.h>

#include <filesystem>
#include <stdexcept>

namespace easgd::kernels {
namespace {

class AbsentModule final : public GpuModule {
 public:
  GpuSurvey survey() override { return {{}, problem}; }
  std::unique_ptr<Device> open(int /*index*/, Arithmetic /*arithmetic*/) override {
    throw std::runtime_error(problem);
  }
  std::unique_ptr<Collective> join(std::span<Device* const> /*devices*/,
                                   std::chrono::milliseconds /*deadline*/) override {
    throw std::runtime_error(problem);
  }

  std::string problem;
};

GpuModule& load() {
  static AbsentModule absent;
  const auto without = [](const std::string& problem) -> GpuModule& {
    absent.problem = problem;
    return absent;
  };
  const char* named = std::getenv("EASGD_CUDA_MODULE");
  std::error_code ignored;
  Dl_info own{};
  ::dladdr(&absent, &own);
  const std::string path = named != nullptr ? named
                                            : std::filesystem::path(own.dli_fname)
                                                  .replace_filename("libeasgd_cuda.so")
                                                  .lexically_normal()
                                                  .string();
  if (!std::filesystem::exists(path, ignored)) {
    return without("there is no CUDA module at " + path +
                   " (it is built where CMake finds nvcc, cuDNN and NCCL)");
  }
  // The module's libraries cost 200 MiB to load, which is wasted without a driver.
  if (named == nullptr && ::dlopen("libcuda.so.1", RTLD_LAZY) == nullptr) {
    return without("there is no NVIDIA driver (libcuda.so.1 cannot be loaded)");
  }
  void* library = ::dlopen(path.c_str(), RTLD_NOW);
  if (library == nullptr)
    return without(std::string("the CUDA module cannot be loaded (") + ::dlerror() + ")");
  auto* entry = reinterpret_cast<decltype(&easgd_gpu_module)>(::dlsym(library, "easgd_gpu_module"));
  GpuModule* module = entry != nullptr ? entry(kGpuModuleVersion) : nullptr;
  return module != nullptr ? *module : without(path + " is not this release's CUDA module");
}

}  // namespace

GpuModule& gpu_module() {
  static GpuModule& loaded = load();
  return loaded;
}

}  // namespace easgd::kernels
