#pragma once

#include "easgd/metrics/summary.h"
#include "easgd/model.h"
#include "kernels/device.h"
#include "worker/data/samples.h"

namespace easgd::worker {

/// Scores weights on every sample once. The device must share the host's memory, and outlive the
/// model.
Evaluation evaluate(kernels::Device& device, Model& model, const float* weights,
                    const Dataset& data, int batch_size);

}  // namespace easgd::worker
