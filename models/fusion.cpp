#include "models/fusion.h"

namespace easgd {
namespace {

using kernels::ConvBlock;
using kernels::LayerShape;

/// A ReLU gives the same before a max pool and dropout as after them.
bool* relu_of(LayerShape& shape) {
  if (auto* dense = std::get_if<kernels::Dense>(&shape)) return &dense->relu;
  if (auto* conv = std::get_if<kernels::Conv2d>(&shape)) return &conv->relu;
  if (auto* block = std::get_if<ConvBlock>(&shape)) return &block->conv.relu;
  return nullptr;
}

/// Makes `first` do the work of `second` too, if it can.
bool absorb(LayerShape& first, const LayerShape& second) {
  if (bool* relu = relu_of(first);
      relu != nullptr && std::holds_alternative<kernels::Relu>(second)) {
    *relu = true;
    return true;
  }
  const auto* conv = std::get_if<kernels::Conv2d>(&first);
  if (const auto* pool = std::get_if<kernels::MaxPool>(&second);
      conv != nullptr && pool != nullptr) {
    first = ConvBlock{*conv, *pool};
    return true;
  }
  auto* block = std::get_if<ConvBlock>(&first);
  const auto* dropout = std::get_if<kernels::Dropout>(&second);
  if (block == nullptr || dropout == nullptr) return false;
  for (kernels::Dropout& slot : block->dropouts) {
    if (slot.rate > 0) continue;
    slot = *dropout;
    return true;
  }
  return false;
}

bool take_on(LayerSpec& first, const LayerSpec& second) {
  if (!first.shape || !second.shape) return false;
  if (LayerShape trial = first.shape(1, true); !absorb(trial, second.shape(1, true))) return false;
  first.output_size = second.output_size;
  first.shape = [before = first.shape, second](int batch_size, bool training) {
    LayerShape shape = before(batch_size, training);
    if (training || !second.only_in_training) absorb(shape, second.shape(batch_size, training));
    return shape;
  };
  return true;
}

}  // namespace

Architecture fused(const Architecture& architecture) {
  std::vector<std::size_t> readers(architecture.specs.size());
  for (const LayerSpec& spec : architecture.specs) {
    for (const std::size_t input : spec.inputs) ++readers[input];
  }
  for (const std::size_t output : architecture.outputs) ++readers[output];
  Architecture made = architecture;
  made.specs.clear();
  std::vector<std::size_t> places;  // Of each spec, in the result.
  for (LayerSpec spec : architecture.specs) {
    const bool reads_alone = spec.inputs.size() == 1 && readers[spec.inputs.front()] == 1;
    for (std::size_t& input : spec.inputs) input = places[input];
    if (reads_alone && take_on(made.specs[spec.inputs.front()], spec)) {
      places.push_back(spec.inputs.front());
    } else {
      places.push_back(made.specs.size());
      made.specs.push_back(std::move(spec));
    }
  }
  for (std::size_t& output : made.outputs) output = places[output];
  return made;
}

}  // namespace easgd
