#pragma once

#include <memory>

#include "kernels/device.h"

namespace easgd::kernels::cpu {

/// The tuned CPU path. It sets the calling thread's OpenMP thread count, and makes that thread
/// flush denormals, which decaying optimizer state would otherwise make many times slower.
std::unique_ptr<Device> make_device(int threads);

}  // namespace easgd::kernels::cpu
