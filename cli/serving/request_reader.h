#pragma once

#include "cli/serving/served_model.h"

namespace easgd::cli {

/// A request asks for more than a stated limit.
class TooLarge : public InputError {
 public:
  using InputError::InputError;
};

struct RequestSamples {
  std::vector<float> values;  ///< Each in the model's `request_shape`.
  bool is_list = false;
};

/// Turns a body, of JSON or an image, into samples. It is for one thread, and the model must
/// outlive it.
class RequestReader {
 public:
  explicit RequestReader(const ServedModel& model);
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;
  ~RequestReader();

  /// Throws InputError with the reason.
  RequestSamples read(std::string_view body);

 private:
  class Rows;

  const ServedModel& model_;
  std::unique_ptr<Rows> rows_;
};

}  // namespace easgd::cli
