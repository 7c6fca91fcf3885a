#pragma once

#include "models/saved_model.h"

namespace easgd::cli {

/// One version of what is served: a model, and how it reads a request. Any thread may use it.
class ServedModel {
 public:
  /// `name` is for people. Throws InputError.
  ServedModel(std::unique_ptr<SavedModel> model, std::string name,
              std::optional<std::uint64_t> steps);

  const SavedModel& model() const { return *model_; }
  const std::string& name() const { return name_; }
  /// Of a run, if it is known.
  std::optional<std::uint64_t> steps() const { return steps_; }
  /// Empty if its samples have none.
  const Columns& columns() const { return columns_; }
  /// Of a sample as a request gives it.
  const Shape& request_shape() const;
  bool takes_images() const;
  /// The most samples in one request.
  std::size_t most_rows() const;

  /// What the page needs to know, as JSON.
  std::string describe() const;
  /// From a request's sample, which it changes, to the model's.
  void prepare(float* given, float* out) const;
  void append_json(const Prediction& made, std::string& text) const;

 private:
  std::unique_ptr<SavedModel> model_;
  std::string name_;
  std::optional<std::uint64_t> steps_;
  Options preprocessing_;
  Columns columns_;
  Preparation preparation_;
  float scale_;
  std::vector<std::string> class_texts_;  ///< As JSON.
  std::vector<std::string> other_texts_;
};

/// With anything that is not UTF-8 replaced.
std::string as_json(const std::string& text);

}  // namespace easgd::cli
