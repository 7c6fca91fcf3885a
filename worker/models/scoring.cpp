#include "worker/models/scoring.h"

#include <algorithm>

#include "worker/models/device_model.h"

namespace easgd::worker {

Evaluation evaluate(kernels::Device& device, Model& model, const float* weights,
                    const Dataset& data, int batch_size) {
  const std::size_t size = data.sample_size();
  std::vector<float> inputs(batch_size * size);
  const std::uint64_t random_key = 0;
  Score score;
  for (std::size_t first = 0; first < data.size(); first += batch_size) {
    const auto rows = static_cast<int>(std::min<std::size_t>(batch_size, data.size() - first));
    for (int row = 0; row < rows; ++row) read_sample(data, first + row, &inputs[row * size]);
    prepare_model(model, device, rows, false);
    model.run({rows, inputs.data(), &data.labels[first], weights, nullptr, &random_key, &score});
  }
  const auto samples = static_cast<double>(data.size());
  return {score.loss_sum / samples, score.correct / samples, data.size()};
}

}  // namespace easgd::worker
