#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "easgd/variables.h"

namespace easgd::worker {

/// Labelled samples in memory. Their values are in `bytes` or in `floats`.
struct Dataset {
  Shape sample_shape;
  std::vector<std::uint8_t> bytes;
  std::vector<float> floats;
  float scale = 1;  ///< Applied as a sample is read.
  std::vector<std::int32_t> labels;
  std::string labels_origin;  ///< For messages.

  std::size_t size() const { return labels.size(); }
  std::size_t sample_size() const { return (bytes.size() + floats.size()) / size(); }
  void read_sample(std::size_t index, float* out) const;
  /// Starts a sample on its way into the cache. A shuffled order defeats the processor's own guess.
  void prefetch(std::size_t index) const;
  /// Throws InputError for the first label that is not below `classes`.
  void check_labels(int classes) const;
};

}  // namespace easgd::worker
