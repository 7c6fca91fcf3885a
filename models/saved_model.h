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
  const char* fault = nullptr;        ///< Why it means nothing, if so.
};

/// A model file, or the files of a checkpoint.
struct ModelFiles {
  std::vector<std::string> weights;
  std::vector<std::string> rows;  ///< A checkpoint's chain.
};

/// A model, ready to run on the CPU. One thread at a time may use it. Every failure is an
/// InputError.
class SavedModel {
 public:
  /// `path` may also be a run directory. The registries must have the model's type.
  SavedModel(const std::string& path, const Registries& registries, int threads);
  /// It shares what it can with the `last` model of the same run.
  SavedModel(const ModelFiles& files, const Registries& registries, int threads,
             const SavedModel* last = nullptr);

  /// Another for the calling thread alone, with the same weights. Any thread may call it.
  std::unique_ptr<SavedModel> for_this_thread() const;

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
  /// It visits each batch with its predictions, and throws for one with a fault.
  void predict(const Scan& scan,
               const std::function<void(const Batch&, const std::vector<Prediction>&)>& visit);
  /// Each size of batch keeps memory of its own.
  std::vector<Prediction> predict(const Batch& batch);
  /// What that takes for each row.
  std::size_t row_bytes() const { return row_bytes_; }

 private:
  SavedModel(const SavedModel&) = default;

  /// Gives its variables.
  VariableRegistry make_model(int threads);

  std::string path_;
  std::string preprocessing_;
  Shape input_;
  std::vector<std::string> class_names_;
  bool has_class_names_ = false;
  LabelScale label_scale_;
  std::string architecture_;
  ModelFactory factory_;
  std::size_t row_bytes_ = 0;
  int batch_size_ = 64;
  std::shared_ptr<std::vector<float>> weights_;
  std::shared_ptr<tables::RowSource> rows_;
  std::shared_ptr<kernels::Device> device_;
  std::shared_ptr<Model> model_;
};

/// A run directory's last model, or else the path itself.
std::string model_path(const std::string& path);

}  // namespace easgd
