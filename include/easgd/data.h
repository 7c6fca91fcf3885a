#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "easgd/options.h"
#include "easgd/registry.h"
#include "easgd/variables.h"

namespace easgd {

enum class Split { kTrain, kEval };

/// Labelled samples in memory. Their values, one sample after another, are in `bytes` or in
/// `floats`.
struct Dataset {
  Shape sample_shape;
  std::vector<std::uint8_t> bytes;
  std::vector<float> floats;
  float scale = 1;                   ///< Multiplies each value as it is read.
  std::vector<std::int32_t> labels;  ///< Class numbers from 0.
  std::string labels_origin;         ///< For messages.

  std::size_t size() const { return labels.size(); }
  std::size_t sample_size() const { return (bytes.size() + floats.size()) / size(); }
};

/// The data that a config names. Every failure is an InputError.
class DataSource {
 public:
  struct Outline {
    Shape sample_shape;
    std::size_t samples = 0;
  };

  virtual ~DataSource() = default;
  /// Of the training data, without reading it all.
  virtual Outline outline() = 0;
  virtual bool has_eval() const = 0;
  /// The whole of a split, the same for every worker.
  virtual Dataset load(Split split) = 0;
};

/// Reads its own keys from the config's `data` section, but no file.
using DataFactory = std::function<std::unique_ptr<DataSource>(Options& options)>;
using DataRegistry = Registry<DataFactory>;

}  // namespace easgd
