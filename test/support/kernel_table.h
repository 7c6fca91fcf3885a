#pragma once

// The one table of kernel cases. Each runs on a device and on the plain reference, at odd lengths
// and alignments, between guard values.

#include "kernels/device.h"

namespace easgd::test {

void check_updates(kernels::Device& device);
void check_layers(kernels::Device& device, double tolerance = 1e-4);
/// One that a CPU takes in several groups of images. It would be slow on the stand-in for a GPU.
void check_large_block(kernels::Device& device);
void check_conditioning(kernels::Device& device);
void check_norms(kernels::Device& device);
void check_copies(kernels::Device& device);
void check_packing(kernels::Device& device);
void check_losses(kernels::Device& device);

}  // namespace easgd::test
