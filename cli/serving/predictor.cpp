#include "cli/serving/predictor.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cfloat>
#include <filesystem>

#include "data/image_file.h"
#include "data/numbers.h"
#include "easgd/base/text.h"
#include "easgd/base/text_decoder.h"
#include "easgd/variables/placement.h"
#include "kernels/cpu/cpu_device.h"

namespace easgd::cli {
namespace {

using nlohmann::json;

std::string as_text(const json& value) {
  return value.dump(-1, ' ', false, json::error_handler_t::replace);
}

Shape stored_shape(const SavedModel& model, Options& preprocessing, const Columns& columns) {
  if (!columns.all().empty()) return {static_cast<std::int64_t>(columns.sample_size())};
  Shape shape = model.input();
  if (preprocessing.has("size") && shape.size() > 1)
    std::copy_n(read_sides(preprocessing, "size").begin(), 2, shape.begin());
  return shape;
}

/// Adds a nested list's numbers, and notes its sides, which must be the same throughout.
void unroll(const json& value, std::size_t depth, Shape& sides, std::vector<float>& numbers) {
  if (!value.is_array()) {
    if (!value.is_number() || std::abs(value.get<double>()) > FLT_MAX)
      throw InputError(
          fmt::format("value {} is not a number that a float can hold", numbers.size() + 1));
    if (depth != sides.size()) throw InputError("the lists are not all nested equally deep");
    return numbers.push_back(value.get<float>());
  }
  if (depth == sides.size() && numbers.empty()) sides.push_back(std::ssize(value));
  if (depth >= sides.size() || sides[depth] != std::ssize(value))
    throw InputError("the lists are not all equally long");
  for (const json& item : value) unroll(item, depth + 1, sides, numbers);
}

}  // namespace

Predictor::Predictor(const std::string& path, const Registries& registries)
    : model_(path, registries, 1),
      preprocessing_(model_.preprocessing()),
      columns_(preprocessing_),
      preparation_(preprocessing_, stored_shape(model_, preprocessing_, columns_),
                   columns_.all().empty() ? nullptr : &columns_),
      scale_(static_cast<float>(1 / preprocessing_.number("divide_by", {1e-30, 1e30}, 1))) {
  if (element_count(preparation_.shape()) != element_count(model_.input()))
    throw InputError(model_.path() + " is damaged: its preprocessing does not match its input");
}

bool Predictor::takes_images() const {
  const Shape& shape = model_.input();
  return shape.size() == 2 || (shape.size() == 3 && (shape[2] == 1 || shape[2] == 3));
}

std::string Predictor::describe() const {
  const std::filesystem::path path = std::filesystem::absolute(model_.path());
  json made{{"name", (path.parent_path().filename() / path.filename()).string()},
            {"kind", takes_images()           ? "image"
                     : columns_.all().empty() ? "array"
                                              : "table"},
            {"shape", columns_.all().empty() ? preparation_.stored_shape() : model_.input()},
            {"classes", model_.class_names()},
            {"columns", json::array()}};
  std::set<std::string> listed;  // A number may be an input, and be bucketized too.
  for (const Column& column : columns_.all()) {
    if (column.goes_with_label() || !listed.insert(column.name).second) continue;
    made["columns"].push_back(
        {{"name", column.name}, {"categorical", column.categorical}, {"length", column.length}});
  }
  return as_text(made);
}

std::string Predictor::answer(std::string_view body) {
  std::vector<float> stored(element_count(preparation_.stored_shape()));
  std::unique_lock lock(running_, std::defer_lock);
  if (is_png_or_jpeg(body)) {
    if (!takes_images()) throw InputError("this model does not take images; send JSON");
    lock.lock();  // So that only one large image is in memory at a time.
    decode_image(body, columns_.all().empty() ? preparation_.stored_shape() : model_.input(),
                 stored.data());
  } else {
    read_json(body, stored);
    lock.lock();
  }
  for (float& value : stored) value *= scale_;
  std::vector<float> sample(element_count(preparation_.shape()));
  preparation_.apply(stored.data(), sample.data(), nullptr);
  // The layers were made for one thread, which every thread that runs them has to be told.
  thread_local const auto told = kernels::cpu::make_device(1);
  const Prediction made = model_.predict(sample.data());
  json answer{{"value", made.value}};
  if (!made.probabilities.empty())
    answer = {{"label", model_.class_names()[made.label]}, {"probabilities", made.probabilities}};
  const std::vector<std::string> labels = model_.other_labels();
  for (std::size_t i = 0; i < labels.size(); ++i) answer["others"][labels[i]] = made.others[i];
  return as_text(answer);
}

void Predictor::read_json(std::string_view body, std::vector<float>& sample) const {
  constexpr int kMaxDepth = 12;
  const std::string text = TextDecoder("the request").decode(body, true);
  if (text.find_first_of("[{") != text.find_first_not_of(" \t\r\n") || trimmed(text).empty())
    throw InputError(takes_images() ? "send a PNG or JPEG image, or JSON"
                                    : "send a JSON object or list");
  json given;
  try {
    given = json::parse(text, [](int depth, json::parse_event_t /*event*/, const json& /*value*/) {
      if (depth > kMaxDepth) throw InputError("the JSON is nested too deeply");
      return true;
    });
  } catch (const json::exception& failure) {
    const std::string_view words = failure.what();
    throw InputError(
        fmt::format("the JSON is not valid: {}", words.substr(words.find(' ') + 1, 200)));
  }
  if (given.is_object() && !columns_.all().empty()) return read_row(given, sample.data());
  if (columns_.numbers() < columns_.sample_size() ||
      std::any_of(columns_.all().begin(), columns_.all().end(), [](auto& c) { return c.log; }))
    throw InputError("send one row, as a JSON object of columns and their values");
  if (given.is_object() && given.size() != 1)
    throw InputError("send one sample, as a list of numbers or as {\"input\": [...]}");
  read_array(given.is_object() ? given.front() : given, sample);
}

void Predictor::read_row(const json& row, float* sample) const {
  std::map<std::string, const json*> cells;
  for (const auto& [name, value] : row.items()) cells[Columns::key_of(name)] = &value;
  columns_.clear(sample);
  std::vector<std::string> absent;
  for (const Column& column : columns_.all()) {
    if (column.goes_with_label()) continue;
    const json* cell = cells[Columns::key_of(column.name)];
    if (cell == nullptr) {
      absent.push_back(column.name);
      continue;
    }
    const auto put = [&](std::size_t index, std::string_view text) {
      if (column.categorical) return columns_.put_category(column, index, text, sample);
      const auto number = parse_number(text);
      if (!number)
        throw InputError(
            fmt::format("{} is {}, which is not a number", column.name, in_quotes(text)));
      columns_.put_number(column, index, *number, sample);
    };
    if (cell->is_string()) {
      columns_.each_value(column, cell->get_ref<const std::string&>(), put);
      continue;
    }
    std::size_t index = 0;
    for (const json& value : *cell) {  // A single value is a list of one, and null of none.
      if (cell->is_object() || value.is_structured())
        throw InputError(column.name + " must be a value, or a list of values");
      const std::string text = value.is_string() ? trimmed(value.get<std::string>())
                               : value.is_null() ? ""
                                                 : value.dump();
      if (!columns_.is_missing(text)) put(index, text);
      ++index;
    }
  }
  if (!absent.empty())
    throw InputError(
        fmt::format("the row lacks {}; give null for a value that is not known", some_of(absent)));
}

void Predictor::read_array(const json& array, std::vector<float>& sample) const {
  Shape sides;
  std::vector<float> numbers;
  unroll(array, 0, sides, numbers);
  const Shape& wanted = columns_.all().empty() ? preparation_.stored_shape() : model_.input();
  const auto squeezed = [](Shape shape) {
    std::erase(shape, 1);
    return shape;
  };
  if (numbers.size() != sample.size() ||
      (squeezed(sides).size() > 1 && squeezed(sides) != squeezed(wanted)))
    throw InputError(fmt::format("the input is {}, but the model takes {}", format_shape(sides),
                                 format_shape(wanted)));
  sample = numbers;
}

}  // namespace easgd::cli
