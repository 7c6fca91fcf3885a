#pragma once

#include <memory>

#include "easgd/options.h"
#include "worker/data/dataset.h"

namespace easgd::worker {

enum class Split { kTrain, kEval };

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
  virtual Dataset load(Split split) = 0;
};

/// Reads the config's `data` section, but no file.
std::unique_ptr<DataSource> make_data_source(Options& options);

std::unique_ptr<DataSource> make_idx_source(Options& options);
std::unique_ptr<DataSource> make_synthetic_source(Options& options);

}  // namespace easgd::worker
