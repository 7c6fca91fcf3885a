#pragma once

#include "easgd/tables/row_block.h"
#include "easgd/worker.h"
#include "models/scoring.h"

namespace easgd {

/// What a model makes of one sample.
struct Prediction {
  std::size_t label = 0;
  std::vector<double> probabilities;  ///< In class order; empty if the model predicts a number.
  float value = 0;                    ///< That number.
  std::vector<double> others;         ///< For each other label: its probability, or its number.
};

/// A model file, ready to run on the CPU. One thread at a time may use it. Every failure is an
/// InputError.
class SavedModel {
 public:
  /// `path` may also be a run directory. The registries must have the model's type.
  SavedModel(const std::string& path, const Registries& registries, int threads);

  const std::string& path() const { return path_; }
  const Shape& input() const { return input_; }
  /// The classes' numbers, if they have no names. Empty if the model predicts a number.
  const std::vector<std::string>& class_names() const { return class_names_; }
  bool has_class_names() const { return has_class_names_; }
  Labels::Kind label_kind() const {
    return class_names_.empty() ? Labels::Kind::kNumbers : Labels::Kind::kClasses;
  }
  std::vector<std::string> other_labels() const;
  /// Keys of a `data` section.
  Options preprocessing() const;

  Evaluation evaluate(const Scan& scan);
  void predict(const Scan& scan,
               const std::function<void(const Prediction&, const std::string& place)>& visit);
  Prediction predict(const float* sample);

 private:
  std::vector<Prediction> predict(const Batch& batch);

  std::string path_;
  std::string preprocessing_;
  Shape input_;
  std::vector<std::string> class_names_;
  bool has_class_names_ = false;
  int batch_size_ = 64;
  std::unique_ptr<kernels::Device> device_;
  std::unique_ptr<tables::RowSource> rows_;
  std::unique_ptr<Model> model_;
  std::vector<float> weights_;
};

/// A run directory's last model, or else the path itself.
std::string model_path(const std::string& path);

}  // namespace easgd
