#pragma once

#include <memory>

#include "kernels/device.h"

namespace easgd::kernels::cpu {

/// The tuned CPU path. It sets the calling thread's OpenMP thread count, and makes that thread
/// flush denormals, which decaying optimizer state would otherwise make many times slower.
std::unique_ptr<Device> make_device(int threads);

/// For updates inside someone else's program: it uses the calling thread, and changes no setting.
std::unique_ptr<Device> make_guest_device();

}  // namespace easgd::kernels::cpu
