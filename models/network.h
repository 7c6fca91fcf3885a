#pragma once

#include "kernels/buffer.h"
#include "models/device_model.h"
#include "models/layer_config.h"

namespace easgd {

/// An architecture's layers and their memory, for one size and kind of pass.
class Network {
 public:
  /// The device and the architecture must outlive it.
  Network(kernels::Device& device, const Architecture& architecture, int batch_size, bool training);

  void run(const Pass& pass, std::span<const LookupMemory> lookups);

 private:
  /// How a gradient gets to one of a stage's inputs.
  struct Path {
    float* to = nullptr;  ///< Null if no weight lies behind that input.
    bool adds = false;    ///< A later stage has read the input too.
  };

  struct Stage {
    const LayerSpec* spec;
    std::unique_ptr<kernels::Layer> layer;
    kernels::Buffer<float> memory;
    const float* output = nullptr;
    kernels::LayerTensors tensors;
    bool learns = false;        ///< Some weight lies behind it.
    float* gradient = nullptr;  ///< Of its output; null if nobody needs it.
    std::vector<Path> paths;
    float* scratch = nullptr;  ///< Where its layer writes a gradient that is to be added.
  };

  void plan_gradients(bool training);
  void add_losses(const Pass& pass);
  void forward(Stage& stage, const Pass& pass, std::span<const LookupMemory> lookups);
  void backward(Stage& stage, float* arena, std::span<const LookupMemory> lookups);
  /// Calls visit(input's number, block) with the copies that make a slice, a concat or a sum.
  template <class Visit>
  void each_block(const Stage& stage, const Visit& visit) const;

  kernels::Device* device_;
  const Architecture* architecture_;
  std::size_t batch_size_;
  std::vector<Stage> stages_;
  /// Stages take turns with these, which therefore stay in cache. A plain chain needs two.
  std::vector<kernels::Buffer<float>> gradients_;
};

}  // namespace easgd
