#pragma once

#include "easgd/model.h"
#include "kernels/device.h"

namespace easgd::worker {

/// A model that runs on any device. The pointers of its passes are to that device's memory.
class DeviceModel : public Model {
 public:
  /// Allocates all that passes of this size and kind will need. The device must outlive the model.
  virtual void prepare(kernels::Device& device, int rows, bool training) = 0;
  /// Floats of activations that one row of a training pass needs.
  virtual std::size_t activations_per_row() const = 0;
};

/// Call it before any model's first pass of a size and kind.
inline void prepare_model(Model& model, kernels::Device& device, int rows, bool training) {
  if (auto* on_device = dynamic_cast<DeviceModel*>(&model))
    on_device->prepare(device, rows, training);
}

}  // namespace easgd::worker
