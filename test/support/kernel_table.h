#pragma once

// The one table of kernel cases. Each runs on a device and on the plain reference, at odd lengths
// and alignments, between guard values.

#include "kernels/device.h"

namespace easgd::test {

void check_updates(kernels::Device& device);
void check_layers(kernels::Device& device, double tolerance = 1e-4);
void check_conditioning(kernels::Device& device);
void check_norms(kernels::Device& device);
void check_copies(kernels::Device& device);
void check_losses(kernels::Device& device);

}  // namespace easgd::test
