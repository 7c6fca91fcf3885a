#pragma once

// All that a plug-in needs. Compiled by nvcc, its element-wise rules also run on GPUs.

#include <cstddef>
#include <string>

#include "easgd/worker.h"

#if defined(__CUDACC__)
#include <cuda_runtime.h>
#define EASGD_CUDA_VARIANT
#endif

/// Marks a rule's `operator()`, and whatever that calls.
#if defined(EASGD_CUDA_VARIANT)
#define EASGD_RULE __host__ __device__
#else
#define EASGD_RULE
#endif

/// Starts the function that adds a plug-in's factories. The registries outlive the factories.
#define EASGD_PLUGIN(registries)                                                 \
  extern "C" __attribute__((visibility("default"))) int easgd_plugin_version() { \
    return easgd::kPluginVersion;                                                \
  }                                                                              \
  extern "C" __attribute__((visibility("default"))) void easgd_register_plugin(  \
      easgd::Registries& registries) /* NOLINT(bugprone-macro-parentheses) */

namespace easgd {

/// Rises when plug-ins have to be compiled again.
inline constexpr int kPluginVersion = 1;

/// Whether this source file's rules can run on a GPU.
#if defined(EASGD_CUDA_VARIANT)
constexpr bool kHasCudaVariant = true;
#else
constexpr bool kHasCudaVariant = false;
#endif

/// What a rule sees of one weight.
struct Weight {
  float& value;
  float gradient;
  float* first_slot;
  std::ptrdiff_t slot_stride;

  /// One of the step's slots, by its position. The optimizer's `slots()` must have declared it.
  EASGD_RULE float& slot(int index) const { return first_slot[index * slot_stride]; }
};

namespace internal {

template <class Rule>
struct BoundRule {
  Rule rule;
  float* weights;
  const float* gradients;
  float* slots;
  std::ptrdiff_t slot_stride;
  std::size_t count;

  EASGD_RULE void operator()(std::size_t i) const {
    rule(Weight{weights[i], gradients[i], slots != nullptr ? slots + i : nullptr, slot_stride});
  }
};

#if defined(EASGD_CUDA_VARIANT)
template <class Rule>
__global__ void run_rule(BoundRule<Rule> bound) {
  const std::size_t i = std::size_t{blockIdx.x} * blockDim.x + threadIdx.x;
  if (i < bound.count) bound(i);
}
#endif

}  // namespace internal

/// Calls `rule(Weight)` for every weight, on the step's device and in any order. The rule is
/// copied, so it holds only plain values. The step's slots are a run of those that it came with.
template <class Rule>
void for_each_weight(const Step& step, Rule rule) {
  float* slots = step.slots.empty() ? nullptr : step.slots[0].data();
  const internal::BoundRule<Rule> bound{rule,
                                        step.weights.data(),
                                        step.gradients.data(),
                                        slots,
                                        step.slots.size() < 2 ? 0 : step.slots[1].data() - slots,
                                        step.weights.size()};
  if (step.cuda_stream == nullptr) {
    for (std::size_t i = 0; i < bound.count; ++i) bound(i);
    return;
  }
#if defined(EASGD_CUDA_VARIANT)
  constexpr unsigned kBlock = 256;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(static_cast<unsigned>(bound.count / kBlock + 1));
  config.blockDim = dim3(kBlock);
  config.stream = static_cast<cudaStream_t>(step.cuda_stream);
  const cudaError_t status = cudaLaunchKernelEx(&config, internal::run_rule<Rule>, bound);
  if (status == cudaSuccess) return;
  throw Error(std::string("a plug-in's rule could not be launched: ") + cudaGetErrorString(status));
#else
  throw Error("a plug-in's rule has no CUDA variant; compile the plug-in with nvcc");
#endif
}

}  // namespace easgd
