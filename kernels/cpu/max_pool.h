#pragma once

#include <cstdint>

#include "kernels/layer.h"

namespace easgd::kernels::cpu {

/// Both take one image, on the calling thread. `winners` holds each output's pixel.
void pool_image(const MaxPool& shape, const float* input, float* output, std::int32_t* winners);
void unpool_image(const MaxPool& shape, const float* gradient, const std::int32_t* winners,
                  float* to);

}  // namespace easgd::kernels::cpu
