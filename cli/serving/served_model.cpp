#include "cli/serving/served_model.h"

#include <fmt/compile.h>
#include <nlohmann/json.hpp>

#include <set>

#include "easgd/variables/placement.h"

namespace easgd::cli {
namespace {

std::string dump(const nlohmann::json& value) {
  return value.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

Shape stored_shape(const SavedModel& model, Options& preprocessing, const Columns& columns) {
  if (!columns.all().empty()) return {static_cast<std::int64_t>(columns.sample_size())};
  Shape shape = model.input();
  if (preprocessing.has("size") && shape.size() > 1)
    std::copy_n(read_sides(preprocessing, "size").begin(), 2, shape.begin());
  return shape;
}

/// A whole one keeps its point, so that a client reads a float.
void append_number(double value, std::string& text) {
  const std::size_t start = text.size();
  fmt::format_to(std::back_inserter(text), FMT_COMPILE("{}"), value);
  if (text.find_first_of(".e", start) == std::string::npos) text += ".0";
}

}  // namespace

std::string as_json(const std::string& text) { return dump(text); }

ServedModel::ServedModel(std::unique_ptr<SavedModel> model, std::string name,
                         std::optional<std::uint64_t> steps)
    : model_(std::move(model)),
      name_(std::move(name)),
      steps_(steps),
      preprocessing_(model_->preprocessing()),
      columns_(preprocessing_),
      preparation_(preprocessing_, stored_shape(*model_, preprocessing_, columns_),
                   columns_.all().empty() ? nullptr : &columns_),
      scale_(static_cast<float>(1 / preprocessing_.number("divide_by", {1e-30, 1e30}, 1))) {
  if (element_count(preparation_.shape()) != element_count(model_->input()))
    throw InputError(model_->path() + " is damaged: its preprocessing does not match its input");
  for (const std::string& each : model_->class_names()) class_texts_.push_back(as_json(each));
  for (const std::string& each : model_->other_labels()) other_texts_.push_back(as_json(each));
}

const Shape& ServedModel::request_shape() const {
  return columns_.all().empty() ? preparation_.stored_shape() : model_->input();
}

bool ServedModel::takes_images() const {
  const Shape& shape = model_->input();
  return shape.size() == 2 || (shape.size() == 3 && (shape[2] == 1 || shape[2] == 3));
}

std::size_t ServedModel::most_rows() const {
  constexpr std::size_t kMostValues = std::size_t{1} << 23U;
  const std::size_t a_row = std::max(element_count(request_shape()), 8 * class_texts_.size());
  return std::clamp<std::size_t>(kMostValues / a_row, 1, 100'000);
}

std::string ServedModel::describe() const {
  nlohmann::json made{{"name", name_},
                      {"kind", takes_images()           ? "image"
                               : columns_.all().empty() ? "array"
                                                        : "table"},
                      {"shape", request_shape()},
                      {"classes", model_->class_names()},
                      {"columns", nlohmann::json::array()},
                      {"most_rows", most_rows()}};
  if (steps_) made["steps"] = *steps_;
  std::set<std::string> listed;  // A number may be an input, and be bucketized too.
  for (const Column& column : columns_.all()) {
    if (column.goes_with_label() || !listed.insert(column.name).second) continue;
    made["columns"].push_back(
        {{"name", column.name}, {"categorical", column.categorical}, {"length", column.length}});
  }
  return dump(made);
}

void ServedModel::prepare(float* given, float* out) const {
  for (float& value : std::span(given, element_count(request_shape()))) value *= scale_;
  preparation_.apply(given, out, nullptr);
}

void ServedModel::append_json(const Prediction& made, std::string& text) const {
  if (made.probabilities.empty()) {
    append_number(made.value, text += R"({"value":)");
  } else {
    text.append(R"({"label":)").append(class_texts_[made.label]).append(R"(,"probabilities":[)");
    for (const double probability : made.probabilities) {
      append_number(probability, text);
      text += ',';
    }
    text.back() = ']';
  }
  for (std::size_t i = 0; i < other_texts_.size(); ++i) {
    text.append(i == 0 ? R"(,"others":{)" : ",").append(other_texts_[i]) += ':';
    append_number(made.others[i], text);
  }
  text += other_texts_.empty() ? "}" : "}}";
}

}  // namespace easgd::cli
