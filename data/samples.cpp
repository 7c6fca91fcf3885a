#include "data/samples.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/error.h"
#include "kernels/cpu/flat.h"

namespace easgd {

void read_sample(const Dataset& data, std::size_t index, float* out) {
  const std::size_t count = data.sample_size();
  if (data.floats.empty()) {
    kernels::cpu::scale_bytes(out, &data.bytes[index * count], data.scale, count);
  } else {
    kernels::cpu::scale_floats(out, &data.floats[index * count], data.scale, count);
  }
}

void prefetch_sample(const Dataset& data, std::size_t index) {
  constexpr std::size_t kLine = 64;
  constexpr std::size_t kEnough = 1024;  // From there on, the processor sees a stream.
  const std::size_t size = data.sample_size() * (data.floats.empty() ? 1 : sizeof(float));
  const auto* all = data.floats.empty() ? data.bytes.data()
                                        : reinterpret_cast<const std::uint8_t*>(data.floats.data());
  for (std::size_t at = 0; at < std::min(size, kEnough); at += kLine) {
    __builtin_prefetch(all + index * size + at);
  }
  __builtin_prefetch(&data.labels[index]);
  asm volatile("");  // Otherwise g++ drops each call of this as having no effect.
}

void append(Dataset& data, Dataset more) {
  for (Dataset* each : {&data, &more}) {
    if (data.floats.empty() && more.floats.empty()) break;
    each->floats.insert(each->floats.end(), each->bytes.begin(), each->bytes.end());
    each->bytes = {};
  }
  data.bytes.insert(data.bytes.end(), more.bytes.begin(), more.bytes.end());
  data.floats.insert(data.floats.end(), more.floats.begin(), more.floats.end());
  data.labels.insert(data.labels.end(), more.labels.begin(), more.labels.end());
}

bool same_samples(Shape a, Shape b) {
  for (Shape* shape : {&a, &b}) {
    if (shape->size() == 3 && shape->back() == 1) shape->pop_back();
  }
  return a == b;
}

void check_labels(const Dataset& data, int classes) {
  const auto bad = std::find_if(data.labels.begin(), data.labels.end(),
                                [&](std::int32_t label) { return label < 0 || label >= classes; });
  if (bad == data.labels.end()) return;
  const std::string remedy =
      *bad < 0 ? "number the classes from 0"
               : fmt::format(
                     "correct the labels, or give the model {} outputs",
                     std::int64_t{*std::max_element(data.labels.begin(), data.labels.end())} + 1);
  throw InputError(
      fmt::format("{}: sample {} has label {}, but the model's classes are 0 to {}; {}",
                  data.labels_origin, bad - data.labels.begin(), *bad, classes - 1, remedy));
}

}  // namespace easgd
