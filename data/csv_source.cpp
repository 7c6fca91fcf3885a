#include <fmt/format.h>

#include <algorithm>

#include "data/csv_layout.h"
#include "data/csv_rows.h"
#include "data/numbers.h"
#include "data/records.h"
#include "data/sources.h"
#include "easgd/base/config_reading.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"

namespace easgd {
namespace {

/// How far a file is read to learn the kinds of its columns, or its decimal mark.
constexpr std::size_t kRowsToLearnFrom = 10000;

CsvRows rows_of_data(const std::string& path, const CsvSettings& settings,
                     const CsvLayout& layout) {
  return {path, settings.encoding, layout.delimiter, layout.rows_before_data};
}

/// The decimal mark under which alone a text is a number, if there is one.
std::optional<char> mark_shown_by(std::string_view text) {
  const bool point = parse_number(text, '.').has_value();
  return point == parse_number(text, ',').has_value() ? std::nullopt
                                                      : std::optional(point ? '.' : ',');
}

class CsvReader final : public RecordReader {
 public:
  CsvReader(const std::string& path, const CsvSettings& settings, const Columns& columns,
            Labels::Kind labels)
      : path_(path),
        settings_(settings),
        columns_(columns),
        label_is_number_(labels == Labels::Kind::kNumbers),
        layout_(find_layout(path, settings, wanted(labels))),
        rows_(rows_of_data(path, settings, layout_)),
        mark_(settings.decimal) {
    for (const Column& column : columns.all()) {
      if (column.goes_with_label() && labels == Labels::Kind::kUnread) break;
      positions_.push_back(layout_.find(column.name).value());
      if (!column.categorical) numeric_.push_back(positions_.back());
    }
    if (labels == Labels::Kind::kUnread) return;
    label_at_ = layout_.find(settings.label).value();
    if (label_is_number_) numeric_.push_back(label_at_);
  }

  bool advance() override {
    const std::vector<std::string>& names = layout_.names;
    const auto& cells = rows_.cells();
    do {  // Files that were joined repeat their header.
      if (!rows_.advance()) return false;
    } while (cells.size() >= names.size() && !parse_integer(names.back()) &&
             std::equal(names.begin(), names.end(), cells.begin()));
    if (cells.size() >= names.size() && std::all_of(cells.begin() + std::ssize(names), cells.end(),
                                                    [](auto cell) { return cell.empty(); })) {
      return true;
    }
    throw InputError(fmt::format(
        "{}: the row has {} cell{}, but there are {} columns{}", place(), cells.size(),
        cells.size() == 1 ? "" : "s", names.size(),
        cells.size() > names.size() ? "; put quotes around a value that holds the delimiter" : ""));
  }

  void read(float* sample) override {
    columns_.clear(sample);
    for (std::size_t i = 0; i < positions_.size(); ++i) {
      const Column& column = columns_.all()[i];
      columns_.each_value(
          column, rows_.cells()[positions_[i]], [&](std::size_t index, std::string_view text) {
            if (!column.categorical)
              return columns_.put_number(column, index, number(column.name, text), sample);
            if (!is_utf8(text)) throw InputError(kNotUtf8);
            columns_.put_category(column, index, with_point(text), sample);
          });
    }
  }

  std::string label() override {
    const std::string_view text = rows_.cells()[label_at_];
    if (label_is_number_ && !text.empty()) return fmt::format("{}", number(settings_.label, text));
    return std::string(with_point(text));
  }

  std::string place() const override { return rows_.place(); }

  std::string header() override {
    std::vector<std::string> names;
    for (const std::string& name : layout_.names) names.push_back(csv_cell(name));
    return parse_integer(names.front()) == 1 ? "" : join(names, ",") + "\n";
  }

  std::string record() override {
    std::vector<std::string> cells;
    for (std::size_t i = 0; i < layout_.names.size(); ++i) {
      const std::string_view text = rows_.cells()[i];
      const bool is_number = std::count(numeric_.begin(), numeric_.end(), i) > 0 &&
                             (parse_number(text, '.') || parse_number(text, ','));
      cells.push_back(is_number ? fmt::format("{}", number(layout_.names[i], text))
                                : csv_cell(with_point(text)));
    }
    return join(cells, ",") + "\n";
  }

 private:
  std::vector<std::string> wanted(Labels::Kind labels) const {
    std::vector<std::string> names;
    for (const Column& column : columns_.all()) {
      if (!column.goes_with_label() || labels != Labels::Kind::kUnread)
        names.push_back(column.name);
    }
    if (labels != Labels::Kind::kUnread) names.push_back(settings_.label);
    return names;
  }

  /// So that the category 2,5 of one spreadsheet is the 2.5 of another.
  std::string_view with_point(std::string_view text) {
    const std::size_t comma = layout_.delimiter == ',' ? std::string_view::npos : text.find(',');
    if (comma == std::string_view::npos || !parse_integer(text.substr(0, comma)) ||
        !parse_integer(text.substr(comma + 1)))
      return text;
    return rewritten_.assign(text).replace(comma, 1, ".");
  }

  double number(const std::string& name, std::string_view text) {
    if (mark_ == '.' || text.find('.') == std::string_view::npos) {
      if (const auto plain = parse_number(text)) return *plain;
    }
    if (!mark_ && parse_number(text, '.') != parse_number(text, ',')) mark_ = find_mark(name, text);
    if (const auto value = parse_number(text, mark_.value_or('.'))) return *value;
    throw InputError(fmt::format(
        "{} is {}, which is not a number{}", name, in_quotes(text),
        mark_shown_by(text)
            ? fmt::format(" in a file whose decimal mark is \"{}\"", mark_.value_or('.'))
            : "; correct it, or list it in data.missing"));
  }

  /// The first mark that the file shows, wherever this reader has got to.
  char find_mark(const std::string& name, std::string_view text) const {
    CsvRows rows = rows_of_data(path_, settings_, layout_);
    for (std::size_t row = 0; row < kRowsToLearnFrom && rows.advance(); ++row) {
      for (const std::size_t position : numeric_) {
        if (position >= rows.cells().size()) continue;
        if (const auto mark = mark_shown_by(rows.cells()[position])) return *mark;
      }
    }
    if (const auto mark = mark_shown_by(text)) return *mark;
    if (layout_.delimiter != ';' && text.find(',') == std::string_view::npos) return '.';
    throw InputError(fmt::format(
        "{} is {}, which may be {} or {}; set data.decimal to point or comma", name,
        in_quotes(text), parse_number(text, '.').value_or(0), parse_number(text, ',').value_or(0)));
  }

  std::string path_;
  const CsvSettings& settings_;
  const Columns& columns_;
  bool label_is_number_;
  CsvLayout layout_;
  CsvRows rows_;
  std::optional<char> mark_;
  std::vector<std::size_t> positions_;  ///< By column of the sample.
  std::vector<std::size_t> numeric_;
  std::size_t label_at_ = 0;
  std::string rewritten_;
};

CsvSettings read_csv_settings(Options& options) {
  CsvSettings settings;
  if (options.has("encoding")) settings.encoding = options.text("encoding");
  if (options.has("delimiter")) {
    settings.delimiters = options.is("delimiter", "tab") ? "\t" : options.text("delimiter");
    if (settings.delimiters.size() != 1 || settings.delimiters.find_first_of("\"\r\n") == 0)
      options.fail("delimiter", "give one character, or the word tab");
  }
  if (options.has("decimal"))
    settings.decimal = options.choice("decimal", {"point", "comma"}) == "point" ? '.' : ',';
  if (options.has("skip_rows"))
    settings.skip_rows = options.integer("skip_rows", Range::at_least(0));
  if (options.has("columns")) settings.names = options.texts("columns");
  if (options.has("label")) settings.label = options.text("label");
  return settings;
}

class CsvSource final : public RecordSource {
 public:
  explicit CsvSource(Options& options)
      : RecordSource(options, std::nullopt),
        settings_(read_csv_settings(options)),
        columns_(options, true) {}

  std::unique_ptr<RecordReader> open(const std::string& path) const override {
    if (reads_labels() && settings_.label.empty())
      throw InputError("data.label is missing; name the column to predict");
    return std::make_unique<CsvReader>(path, settings_, columns_, labels_.kind);
  }

  const Columns* columns() const override { return &columns_; }
  Shape sample_shape() override { return {static_cast<std::int64_t>(columns_.sample_size())}; }

  /// Where no column is listed, takes all but the label: as numeric if most of its values are.
  void settle(Options& data) override {
    if (!columns_.all().empty()) return;
    const std::string path = files(Split::kTrain).front();
    if (reads_labels()) data.text("label");
    const CsvLayout layout =
        find_layout(path, settings_,
                    reads_labels() ? std::vector{settings_.label} : std::vector<std::string>());
    std::vector<int> lead_of_numbers(layout.names.size());
    std::vector<Column> found;
    for (const std::string& name : layout.names)
      found.push_back({.length = columns_.is_list(name) ? 2U : 1U});
    CsvRows rows = rows_of_data(path, settings_, layout);
    for (std::size_t row = 0; row < kRowsToLearnFrom && rows.advance(); ++row) {
      for (std::size_t i = 0; i < std::min(rows.cells().size(), layout.names.size()); ++i) {
        columns_.each_value(found[i], rows.cells()[i], [&](std::size_t, std::string_view text) {
          lead_of_numbers[i] += parse_number(text, '.') || parse_number(text, ',') ? 1 : -1;
        });
      }
    }
    std::vector<std::string> numeric;
    std::vector<std::string> categorical;
    for (std::size_t i = 0; i < layout.names.size(); ++i) {
      if (layout.names[i].empty() || i == layout.find(settings_.label) ||
          columns_.is_set_aside(layout.names[i]))
        continue;  // Such as an index.
      if (!is_utf8(layout.names[i])) throw InputError(fmt::format("{}: {}", path, kNotUtf8));
      (lead_of_numbers[i] >= 0 ? numeric : categorical).push_back(layout.names[i]);
    }
    if (numeric.empty() && categorical.empty())
      throw InputError(path + " has no column but the label");
    config::assign(data, "numeric=" + config::json_texts(numeric));
    config::assign(data, "categorical=" + config::json_texts(categorical));
  }

 private:
  CsvSettings settings_;
  Columns columns_;
};

}  // namespace

std::unique_ptr<DataSource> make_csv_source(Options& options) {
  return std::make_unique<CsvSource>(options);
}

}  // namespace easgd
