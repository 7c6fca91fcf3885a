// JSON is read as a stream of events, so no tree of it is ever held.

#include "cli/serving/request_reader.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cfloat>
#include <mutex>

#include "data/image_file.h"
#include "easgd/base/text.h"
#include "easgd/base/text_decoder.h"
#include "easgd/variables/placement.h"

namespace easgd::cli {

using nlohmann::json;

/// What both kinds of reader share of the library's interface.
struct JsonEvents {
  static bool binary(json::binary_t& /*value*/) { return false; }
  static bool parse_error(std::size_t /*position*/, const std::string& /*token*/,
                          const json::exception& failure) {
    const std::string_view words = failure.what();
    throw InputError(
        fmt::format("the JSON is not valid: {}", words.substr(words.find(' ') + 1, 200)));
  }
};

namespace {

[[noreturn]] void fail_for_rows(const ServedModel& model) {
  throw TooLarge(
      fmt::format("a request may have {} samples; send fewer at a time", model.most_rows()));
}

/// Nested lists of numbers: one sample or a list of them. An object of one key may wrap each.
class ArrayEvents : public JsonEvents {
 public:
  explicit ArrayEvents(const ServedModel& model)
      : model_(model), most_values_(model.most_rows() * element_count(model.request_shape())) {}

  RequestSamples samples() {
    const Shape& wanted = model_.request_shape();
    const auto squeezed = [](Shape shape) {
      std::erase(shape, 1);
      return shape;
    };
    const auto fits = [&](const Shape& sides) {
      return element_count(sides) == element_count(wanted) &&
             (squeezed(sides).size() <= 1 || squeezed(sides) == squeezed(wanted));
    };
    if (sides_ == Shape{0}) return {{}, true};
    if (!has_listed_objects_ && fits(sides_)) return {std::move(values_), false};
    if (sides_.size() > (has_listed_objects_ ? 0 : 1) && fits({sides_.begin() + 1, sides_.end()}))
      return {std::move(values_), true};
    throw InputError(fmt::format("the input is {}, but the model takes {}", format_shape(sides_),
                                 format_shape(wanted)));
  }

  bool number_float(double value, const std::string& /*text*/) {
    if (!(std::abs(value) <= FLT_MAX))
      throw InputError(
          fmt::format("value {} is not a number that a float can hold", values_.size() + 1));
    if (counts_.size() != sides_.size())
      throw InputError("the lists are not all nested equally deep");
    if (values_.size() == most_values_) fail_for_rows(model_);
    if (!counts_.empty()) ++counts_.back();
    values_.push_back(static_cast<float>(value));
    return true;
  }
  bool number_integer(std::int64_t value) { return number_float(static_cast<double>(value), {}); }
  bool number_unsigned(std::uint64_t value) { return number_float(static_cast<double>(value), {}); }
  bool null() { return number_float(NAN, {}); }
  bool boolean(bool /*value*/) { return null(); }
  bool string(std::string& /*value*/) { return null(); }

  bool start_array(std::size_t /*size*/) {
    constexpr std::size_t kMaxDepth = 12;
    if (!counts_.empty()) ++counts_.back();
    counts_.push_back(0);
    if (counts_.size() > kMaxDepth) throw InputError("the JSON is nested too deeply");
    if (counts_.size() <= sides_.size()) return true;
    if (!values_.empty()) throw InputError("the lists are not all nested equally deep");
    sides_.push_back(-1);
    return true;
  }

  bool end_array() {
    std::int64_t& side = sides_[counts_.size() - 1];
    if (side >= 0 && side != counts_.back()) throw InputError("the lists are not all equally long");
    side = counts_.back();
    counts_.pop_back();
    return true;
  }

  bool start_object(std::size_t /*size*/) {
    if (std::exchange(is_in_object_, true) || counts_.size() > 1) fail_for_object();
    has_listed_objects_ = !counts_.empty();
    keys_ = 0;
    return true;
  }
  bool key(std::string& /*name*/) {
    if (++keys_ > 1) fail_for_object();
    return true;
  }
  bool end_object() {
    if (keys_ == 0) fail_for_object();
    is_in_object_ = false;
    return true;
  }

 private:
  [[noreturn]] static void fail_for_object() {
    throw InputError("send each sample as a list of numbers, or as {\"input\": [...]}");
  }

  const ServedModel& model_;
  std::size_t most_values_;
  std::vector<float> values_;
  Shape sides_;   ///< -1 until the first list of that depth has ended.
  Shape counts_;  ///< Of the lists that are open.
  bool is_in_object_ = false;
  bool has_listed_objects_ = false;
  int keys_ = 0;
};

bool starts_with_rows(std::string_view text) {
  std::size_t first = text.find_first_not_of(" \t\r\n");
  if (text[first] == '[') first = text.find_first_not_of(" \t\r\n", first + 1);
  return first != std::string_view::npos && (text[first] == '{' || text[first] == ']');
}

}  // namespace

/// An object of columns and their values, or a list of such.
class RequestReader::Rows : public JsonEvents {
 public:
  explicit Rows(const ServedModel& model)
      : model_(model), columns_(model.columns()), matcher_(columns_.wanted(false), true) {}

  RequestSamples read(std::string_view text) {
    made_ = {};
    rows_ = depth_ = 0;
    json::sax_parse(text, this);
    return std::move(made_);
  }

  bool null() { return add({Value::Kind::kText}); }
  bool boolean(bool value) { return add_text(value ? "true" : "false"); }
  bool number_integer(std::int64_t value) {
    return add({.kind = Value::Kind::kInteger, .integer = value});
  }
  bool number_unsigned(std::uint64_t value) {
    return value > INT64_MAX ? add_text(std::to_string(value))
                             : number_integer(static_cast<std::int64_t>(value));
  }
  bool number_float(double value, const std::string& /*text*/) {
    return add({.kind = Value::Kind::kReal, .real = value});
  }
  bool string(std::string& value) { return add_text(value); }

  bool key(std::string& name) {
    if (depth_ > row_depth()) return true;
    count_value();
    cells_.push_back({keep(name), values_.size()});
    return true;
  }

  bool start_object(std::size_t /*size*/) {
    if (++depth_ > row_depth()) return nest(true);
    cells_.clear();
    values_.clear();
    texts_.clear();
    return true;
  }

  bool end_object() {
    if (depth_-- > row_depth()) return true;
    if (rows_++ == model_.most_rows()) fail_for_rows(model_);
    try {
      finish_row();
    } catch (const InputError& failure) {
      if (!made_.is_list) throw;
      throw InputError(fmt::format("row {}: {}", rows_, failure.what()));
    }
    return true;
  }

  bool start_array(std::size_t /*size*/) {
    if (++depth_ == 1) return made_.is_list = true;
    if (depth_ == row_depth()) fail_for_item();
    cells_.back().is_list = true;
    return nest(depth_ > row_depth() + 1);
  }
  bool end_array() { return depth_-- > 0; }

 private:
  struct Span {
    std::size_t begin = 0;
    std::size_t size = 0;
  };

  struct Value {
    enum class Kind { kText, kInteger, kReal } kind;
    Span text;
    std::int64_t integer = 0;
    double real = 0;
  };

  struct Cell {
    Span name;
    std::size_t first_value;
    bool is_list = false;
    bool is_nested = false;  ///< Which matters only if a column reads it.
  };

  std::size_t row_depth() const { return made_.is_list ? 2 : 1; }
  std::string_view text_of(Span span) const {
    return std::string_view(texts_).substr(span.begin, span.size);
  }
  Span keep(std::string_view text) {
    return {texts_.append(text).size() - text.size(), text.size()};
  }

  [[noreturn]] void fail_for_item() const {
    throw InputError(
        fmt::format("row {} is no JSON object of columns and their values", rows_ + 1));
  }

  void count_value() const {
    constexpr std::size_t kMostValues = 1 << 19;
    if (cells_.size() + values_.size() >= kMostValues)
      throw TooLarge("a row may have 524,288 keys and values");
  }

  bool nest(bool is_nested) {
    constexpr std::size_t kMaxDepth = 12;
    if (depth_ > kMaxDepth) throw InputError("the JSON is nested too deeply");
    if (is_nested) cells_.back().is_nested = true;
    return true;
  }

  bool add(const Value& value) {
    if (depth_ < row_depth()) fail_for_item();
    count_value();
    values_.push_back(value);
    return true;
  }
  bool add_text(std::string_view text) { return add({Value::Kind::kText, keep(text)}); }

  void finish_row() {
    names_.clear();
    for (const Cell& cell : cells_) names_.push_back(text_of(cell.name));
    const std::vector<std::size_t>& places = matcher_.match(names_);
    made_.values.resize(made_.values.size() + columns_.sample_size());
    float* sample = &made_.values[made_.values.size() - columns_.sample_size()];
    columns_.clear(sample);
    for (std::size_t i = 0; i < places.size(); ++i) {
      if (places[i] != NameMatcher::kAbsent) put_cell(columns_.all()[i], places[i], sample);
    }
    if (std::ranges::count(places, NameMatcher::kAbsent) > 0)
      throw InputError(fmt::format("the row lacks {}; give null for a value that is not known",
                                   some_of(matcher_.absent())));
  }

  void put_cell(const Column& column, std::size_t place, float* sample) const {
    const Cell& cell = cells_[place];
    if (cell.is_nested) throw InputError(column.name + " must be a value, or a list of values");
    const auto put = [&](std::size_t index, std::string_view text) {
      columns_.put_text(column, index, text, sample);
    };
    if (!cell.is_list && values_[cell.first_value].kind == Value::Kind::kText)
      return columns_.each_value(column, text_of(values_[cell.first_value].text), put);
    const std::size_t after =
        place + 1 < cells_.size() ? cells_[place + 1].first_value : values_.size();
    const auto [first, end] = column.kept_of(after - cell.first_value);
    for (std::size_t index = 0; index < end - first; ++index) {
      const Value& value = values_[cell.first_value + first + index];
      const bool is_whole = value.kind == Value::Kind::kInteger;
      if (value.kind == Value::Kind::kText || columns_.has_own_missing() ||
          (column.categorical && !is_whole)) {
        const std::string text = value.kind == Value::Kind::kText ? trimmed(text_of(value.text))
                                 : is_whole                       ? std::to_string(value.integer)
                                                                  : json(value.real).dump();
        if (!columns_.is_missing(text)) put(index, text);
      } else if (column.categorical) {
        columns_.put_whole_category(column, index, value.integer, sample);
      } else {
        columns_.put_number(column, index,
                            is_whole ? static_cast<double>(value.integer) : value.real, sample);
      }
    }
  }

  const ServedModel& model_;
  const Columns& columns_;
  NameMatcher matcher_;
  RequestSamples made_;
  std::size_t rows_ = 0;
  std::size_t depth_ = 0;
  // Of the present row.
  std::vector<Cell> cells_;
  std::vector<Value> values_;
  std::string texts_;
  std::vector<std::string_view> names_;
};

RequestReader::RequestReader(const ServedModel& model)
    : model_(model), rows_(std::make_unique<Rows>(model)) {}

RequestReader::~RequestReader() = default;

RequestSamples RequestReader::read(std::string_view body) {
  if (is_image(body)) {
    if (!model_.takes_images()) throw InputError("this model does not take images; send JSON");
    constexpr std::size_t kSmallImageValues = 1 << 23;
    static std::mutex large_image;  // So that only one is in memory at a time.
    std::unique_lock lock(large_image, std::defer_lock);
    if (element_count(image_shape(body)) > kSmallImageValues) lock.lock();
    RequestSamples made{std::vector<float>(element_count(model_.request_shape()))};
    decode_image(body, model_.request_shape(), made.values.data());
    return made;
  }
  const std::string text = TextDecoder("the request").decode(body, true);
  const std::size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos || (text[first] != '[' && text[first] != '{'))
    throw InputError(model_.takes_images() ? "send an image, such as a PNG or JPEG, or JSON"
                                           : "send a JSON object or list");
  const Columns& columns = model_.columns();
  if (!columns.all().empty() && starts_with_rows(text)) return rows_->read(text);
  if (columns.numbers() < columns.sample_size() || std::ranges::any_of(columns.all(), &Column::log))
    throw InputError("send a row as a JSON object of columns and their values, or a list of such");
  ArrayEvents events(model_);
  json::sax_parse(text, &events);
  return events.samples();
}

}  // namespace easgd::cli
