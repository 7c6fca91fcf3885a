#pragma once

#include "data/data.h"
#include "easgd/metrics/summary.h"
#include "easgd/model.h"
#include "kernels/device.h"

namespace easgd {

/// Runs a batch, adds it to `score`, and gives the model's outputs for it, which are NaN if the
/// model does not tell them. The device must share the host's memory, and outlive the model.
std::vector<float> outputs_for(kernels::Device& device, Model& model, const float* weights,
                               const Batch& batch, Score& score);

/// Scores weights on every sample once, in the labels' own units.
Evaluation evaluate(kernels::Device& device, Model& model, const float* weights, const Scan& scan,
                    int batch_size, const LabelScale& scale = {});

/// A sample of two classes, as a model has ranked it.
struct Ranked {
  float margin;  ///< For class 1.
  float weight;  ///< Its sign is that of the class, as in -1 for a plain sample of class 0.
};

/// The chance that a positive scores above a negative, a tie counting half. Nothing unless there
/// are both. It sorts them.
std::optional<double> area_under_curve(std::span<Ranked> samples);

}  // namespace easgd
