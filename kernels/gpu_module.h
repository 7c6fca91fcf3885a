#pragma once

// The CUDA back end is a shared library that is loaded on demand, so that one set of programs runs
// with or without it. This is all that they know of it.

#include <chrono>
#include <filesystem>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "kernels/device.h"

namespace easgd::kernels {

struct Arithmetic {
  Precision precision = Precision::kFp32;
  /// Takes the same convolution algorithms each time, and only those that repeat their results.
  bool deterministic = false;
};

struct Gpu {
  std::string name;
  std::size_t memory_bytes = 0;
  int capability = 0;   ///< 90 for sm_90.
  std::string problem;  ///< Why it cannot be used, if so.

  bool computes_in(Precision precision) const {
    return precision == Precision::kFp32 || capability >= 80;
  }
};

struct GpuSurvey {
  std::vector<Gpu> gpus;   ///< By index, among those visible to this process.
  std::string problem;     ///< Why there are none, if so.
  bool is_broken = false;  ///< The problem is with a driver or a module, and not the lack of a GPU.
};

class GpuModule {
 public:
  virtual ~GpuModule() = default;
  /// It takes no memory on any GPU.
  virtual GpuSurvey survey() = 0;
  virtual std::unique_ptr<Device> open(int index, Arithmetic arithmetic) = 0;
  /// The devices are different GPUs from `open`, and must outlive the result.
  virtual std::unique_ptr<Collective> join(std::span<Device* const> devices,
                                           std::chrono::milliseconds deadline) = 0;
};

/// Raise it with any change to these interfaces, so that a stale module is refused.
inline constexpr int kGpuModuleVersion = 6;

/// Loads the module once: the one that EASGD_CUDA_MODULE names, or else `libeasgd_cuda.so` beside
/// this library. If it cannot, the result has no GPUs and its survey says why.
GpuModule& gpu_module();

/// Whether the kernel knows of an NVIDIA GPU, with or without a driver. `root` holds `dev` and
/// `sys`.
bool has_nvidia_card(const std::filesystem::path& root = "/");

}  // namespace easgd::kernels

/// The module's one entry point. Null for another version.
extern "C" __attribute__((visibility("default"))) easgd::kernels::GpuModule* easgd_gpu_module(
    int version);
