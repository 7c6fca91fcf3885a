#pragma once

// The plain twin of every operation: slow, obvious, and used only to test the fast ones.

#include <cstddef>
#include <cstdint>
#include <memory>

#include "kernels/device.h"

namespace easgd::kernels::reference {

void update(const Update& update);
void condition(const GradientPass& pass);
void gather(const Gather& gather);
void pack_change(const PackChange& job);
void add_squares(const float* values, std::size_t count, double* sum);
void elastic_pull(float* center, float* local, float moving_rate, std::size_t count);
void mix(float* to, float keep, const float* from, float take, std::size_t count);
void scale_bytes(float* out, const std::uint8_t* in, float scale, std::size_t count);
void scale_floats(float* out, const float* in, float scale, std::size_t count);
void standardize(float* values, const float* offsets, const float* factors, std::size_t count);

std::unique_ptr<Layer> make_layer(const LayerShape& shape);
void copy_block(const Block& block);
void loss(const Loss& loss);

/// Keeps its memory apart from the host's, as a GPU does, so that a forgotten copy shows.
std::unique_ptr<Device> make_device();

}  // namespace easgd::kernels::reference
