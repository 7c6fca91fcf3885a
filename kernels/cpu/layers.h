#pragma once

#include <memory>

#include "kernels/layer.h"

namespace easgd::kernels::cpu {

std::unique_ptr<Layer> make_layer(const Dense& shape, Precision precision);
std::unique_ptr<Layer> make_layer(const Conv2d& shape, Precision precision);
std::unique_ptr<Layer> make_layer(const ConvBlock& shape, Precision precision);
std::unique_ptr<Layer> make_layer(const MaxPool& shape);
std::unique_ptr<Layer> make_layer(const Relu& shape);
std::unique_ptr<Layer> make_layer(const Dropout& shape);
std::unique_ptr<Layer> make_layer(const AveragePool& shape);
std::unique_ptr<Layer> make_layer(const Activation& shape);
std::unique_ptr<Layer> make_layer(const BatchNorm& shape);
std::unique_ptr<Layer> make_layer(const LayerNorm& shape);
std::unique_ptr<Layer> make_layer(const Embedding& shape);
std::unique_ptr<Layer> make_layer(const PairwiseDots& shape);
std::unique_ptr<Layer> make_layer(const Multiply& shape);

void loss(const Loss& loss);

/// Zeroes the output gradient where a layer's own ReLU gave zero.
void gate_output_gradient(const LayerTensors& tensors, std::size_t count);

}  // namespace easgd::kernels::cpu
