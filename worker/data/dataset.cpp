#include "worker/data/dataset.h"

#include <fmt/core.h>

#include <algorithm>

#include "easgd/error.h"
#include "kernels/cpu/flat.h"

namespace easgd::worker {

void Dataset::read_sample(std::size_t index, float* out) const {
  const std::size_t count = sample_size();
  if (floats.empty()) {
    kernels::cpu::scale_bytes(out, &bytes[index * count], scale, count);
  } else {
    const float* sample = &floats[index * count];
    std::transform(sample, sample + count, out, [&](float value) { return value * scale; });
  }
}

void Dataset::prefetch(std::size_t index) const {
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kEnough = 1024;  // From there on, the processor sees a stream.
  const std::size_t size = sample_size() * (floats.empty() ? 1 : sizeof(float));
  const auto* all =
      floats.empty() ? bytes.data() : reinterpret_cast<const std::uint8_t*>(floats.data());
  for (std::size_t at = 0; at < std::min(size, kEnough); at += kLine) {
    __builtin_prefetch(all + index * size + at);
  }
  __builtin_prefetch(&labels[index]);
}

void Dataset::check_labels(int classes) const {
  const auto bad = std::find_if(labels.begin(), labels.end(),
                                [&](std::int32_t label) { return label < 0 || label >= classes; });
  if (bad == labels.end()) return;
  const std::string remedy =
      *bad < 0 ? "number the classes from 0"
               : fmt::format("correct the labels, or give the model {} outputs",
                             std::int64_t{*std::max_element(labels.begin(), labels.end())} + 1);
  throw InputError(
      fmt::format("{}: sample {} has label {}, but the model's classes are 0 to {}; {}",
                  labels_origin, bad - labels.begin(), *bad, classes - 1, remedy));
}

}  // namespace easgd::worker
