#include <fmt/format.h>

#include <algorithm>
#include <array>

#include "data/column_kinds.h"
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

CsvRows rows_of_data(const std::string& path, const CsvSettings& settings,
                     const CsvLayout& layout) {
  return {path, settings.encoding, layout.delimiter, layout.rows_before_data};
}

/// The decimal mark under which alone a text is a number, if there is one.
std::optional<char> mark_shown_by(std::string_view text) {
  const bool point = parse_shown_number(text, '.').has_value();
  return point == parse_shown_number(text, ',').has_value() ? std::nullopt
                                                            : std::optional(point ? '.' : ',');
}

/// The columns that the file itself must have, since its path does not give them.
std::vector<std::string> wanted_in_file(const std::vector<NameMatcher::Wanted>& wanted,
                                        const std::vector<Partition>& partitions) {
  std::set<std::string> in_path;
  for (const Partition& each : partitions) in_path.insert(name_key(each.name));
  std::set<std::string> names;
  std::vector<std::string> in_order;
  for (const NameMatcher::Wanted& each : wanted) {
    if (!in_path.contains(name_key(each.name)) && names.insert(each.name).second)
      in_order.push_back(each.name);
  }
  return in_order;
}

bool repeats_header(const std::vector<std::string_view>& cells,
                    const std::vector<std::string>& names) {
  return cells.size() >= names.size() && !parse_integer(names.back()) &&
         std::equal(names.begin(), names.end(), cells.begin());
}

class CsvReader final : public RecordReader {
 public:
  CsvReader(const std::string& path, const CsvSettings& settings, const Columns& columns,
            const Reading& reading, std::vector<NameMatcher::Wanted> wanted)
      : path_(path),
        settings_(settings),
        columns_(columns),
        label_is_number_(reading.labels == Labels::Kind::kNumbers),
        partitions_(partitions_of(path)),
        layout_(find_layout(path, settings, wanted_in_file(wanted, partitions_))),
        rows_(rows_of_data(path, settings, layout_)),
        mark_(settings.decimal),
        first_kept_(wanted.size() - reading.kept.size()),
        read_columns_(first_kept_ - (reading.labels == Labels::Kind::kUnread ? 0 : 1)) {
    if (layout_.names.empty()) return;
    positions_ = find_columns(path, std::move(wanted), layout_.names, partitions_);
    is_numeric_.resize(layout_.names.size() + partitions_.size());
    for (std::size_t i = 0; i < first_kept_; ++i) {
      if (i < read_columns_ ? !columns.all()[i].categorical : label_is_number_)
        is_numeric_[positions_[i]] = true;
    }
  }

  bool advance() override {
    const std::vector<std::string>& names = layout_.names;
    const auto& cells = rows_.cells();
    do {  // Files that were joined repeat their header.
      if (names.empty() || !rows_.advance()) return false;
    } while (repeats_header(cells, names));
    if (cells.size() >= names.size() && std::all_of(cells.begin() + std::ssize(names), cells.end(),
                                                    [](auto cell) { return cell.empty(); })) {
      return true;
    }
    throw BadRecord(fmt::format(
        "{}: the row has {} cell{}, but there are {} columns{}", place(), cells.size(),
        cells.size() == 1 ? "" : "s", names.size(),
        cells.size() > names.size() ? "; put quotes around a value that holds the delimiter" : ""));
  }

  void read(float* sample) override {
    columns_.clear(sample);
    for (std::size_t i = 0; i < read_columns_; ++i) {
      const Column& column = columns_.all()[i];
      columns_.each_value(column, cell(i), [&](std::size_t index, std::string_view text) {
        if (!column.categorical)
          return columns_.put_number(column, index, number(column.name, text), sample);
        if (!is_utf8(text)) throw InputError(kNotUtf8);
        columns_.put_category(column, index, with_point(text), sample);
      });
    }
  }

  std::string label() override {
    const std::string_view text = cell(read_columns_);
    if (label_is_number_ && !text.empty()) return fmt::format("{}", number(settings_.label, text));
    return std::string(with_point(text));
  }

  std::string place() const override { return rows_.place(); }
  std::string kept(std::size_t index) override { return std::string(cell(first_kept_ + index)); }

  std::string header() override {
    std::vector<std::string> names;
    for (const std::string& name : layout_.names) names.push_back(csv_cell(name));
    for (const Partition& each : partitions_) names.push_back(csv_cell(each.name));
    return layout_.names.empty() || parse_integer(names.front()) == 1 ? ""
                                                                      : join(names, ",") + "\n";
  }

  std::string record() override {
    std::vector<std::string> cells;
    for (std::size_t i = 0; i < layout_.names.size(); ++i) {
      const std::string_view text = rows_.cells()[i];
      const bool is_number =
          is_numeric_[i] && (parse_shown_number(text, '.') || parse_shown_number(text, ','));
      cells.push_back(is_number ? fmt::format("{}", number(layout_.names[i], text))
                                : csv_cell(with_point(text)));
    }
    for (const Partition& each : partitions_) cells.push_back(csv_cell(each.value));
    return join(cells, ",") + "\n";
  }

 private:
  std::string_view cell(std::size_t wanted) const {
    const std::size_t position = positions_[wanted];
    return position < layout_.names.size() ? rows_.cells()[position]
                                           : partitions_[position - layout_.names.size()].value;
  }

  /// So that the category 2,5 of one spreadsheet is the 2.5 of another.
  std::string_view with_point(std::string_view text) {
    const std::size_t comma = layout_.delimiter == "," ? std::string_view::npos : text.find(',');
    if (comma == std::string_view::npos || !parse_integer(text.substr(0, comma)) ||
        !parse_integer(text.substr(comma + 1)))
      return text;
    return rewritten_.assign(text).replace(comma, 1, ".");
  }

  double number(const std::string& name, std::string_view text) {
    if (mark_ == '.' || text.find('.') == std::string_view::npos) {
      if (const auto plain = parse_number(text)) return *plain;
    }
    if (!mark_ && parse_shown_number(text, '.') != parse_shown_number(text, ','))
      mark_ = find_mark(name, text);
    if (const auto value = parse_shown_number(text, mark_.value_or('.'))) return *value;
    throw InputError(fmt::format(
        "{} is {}, which is not a number{}", name, in_quotes(text),
        mark_shown_by(text)
            ? fmt::format(" in a file whose decimal mark is \"{}\"", mark_.value_or('.'))
            : "; correct it, list it in data.missing, or list the column in data.categorical"));
  }

  /// The first mark that the file shows, wherever this reader has got to.
  char find_mark(const std::string& name, std::string_view text) const {
    CsvRows rows = rows_of_data(path_, settings_, layout_);
    for (std::size_t row = 0; row < kRowsToLearnFrom && rows.advance(); ++row) {
      for (std::size_t position = 0; position < std::min(rows.cells().size(), layout_.names.size());
           ++position) {
        if (!is_numeric_[position]) continue;
        if (const auto mark = mark_shown_by(rows.cells()[position])) return *mark;
      }
    }
    if (const auto mark = mark_shown_by(text)) return *mark;
    if (layout_.delimiter != ";" && text.find(',') == std::string_view::npos) return '.';
    throw InputError(
        fmt::format("{} is {}, which may be {} or {}; set data.decimal to point or comma", name,
                    in_quotes(text), parse_shown_number(text, '.').value_or(0),
                    parse_shown_number(text, ',').value_or(0)));
  }

  std::string path_;
  const CsvSettings& settings_;
  const Columns& columns_;
  bool label_is_number_;
  std::vector<Partition> partitions_;
  CsvLayout layout_;
  CsvRows rows_;
  std::optional<char> mark_;
  std::size_t first_kept_;
  std::size_t read_columns_;
  std::vector<std::size_t> positions_;  ///< Of the wanted, among the cells and then the partitions.
  std::vector<bool> is_numeric_;        ///< By position.
  std::string rewritten_;
};

CsvSettings read_csv_settings(Options& options) {
  CsvSettings settings;
  if (options.has("encoding")) settings.encoding = options.text("encoding");
  if (options.has("delimiter")) {
    const std::string given = options.text("delimiter");
    // The last two are as pandas takes them.
    settings.delimiter = options.is("delimiter", "tab") || given == "\\t" ? "\t"
                         : options.is("delimiter", CsvRows::kBlanks) || given == "\\s+"
                             ? CsvRows::kBlanks
                             : given;
    if (given.empty() || given.size() > 16 || given.find_first_of("\"\r\n") != std::string::npos)
      options.fail("delimiter", "give up to 16 characters, or the word tab or whitespace");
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

  const Columns* columns() const override { return &columns_; }
  Shape sample_shape() override { return {static_cast<std::int64_t>(columns_.sample_size())}; }
  bool is_unsettled() const override { return columns_.all().empty(); }

  /// Where no column is listed, takes all but the label.
  void settle(Options& data) override {
    if (!is_unsettled()) return;
    std::vector<NameMatcher::Wanted> label;
    if (reads_labels()) label.push_back({data.text("label")});
    const std::vector<std::string> paths = files(Split::kTrain);
    std::vector<std::string> names;
    std::vector<ValueCensus> census;
    std::size_t rows = 0;
    for (auto path = paths.begin(); path != paths.end() && rows < kRowsToLearnFrom; ++path) {
      const CsvLayout layout =
          find_layout(*path, settings_, wanted_in_file(label, partitions_of(*path)), true);
      if (names.empty()) census.resize((names = layout.names).size());
      if (!names.empty() && layout.names == names) rows += take_census(*path, layout, census);
    }
    if (names.empty()) throw InputError(paths.front() + " has no samples");
    std::vector<std::string> others = columns_.set_aside();
    others.push_back(settings_.label);
    const std::vector<bool> is_left_out = picked_by(others, names);
    const std::vector<bool> is_embedded = picked_by(reading_.embedded, names);
    std::vector<std::string> numeric;
    std::vector<std::string> categorical;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (names[i].empty() || is_left_out[i]) continue;  // Such as an index.
      if (!is_utf8(names[i])) throw InputError(fmt::format("{}: {}", paths.front(), kNotUtf8));
      (census[i].is_categorical(is_embedded[i], reading_) ? categorical : numeric)
          .push_back(names[i]);
    }
    for (const auto* kind : {&numeric, &categorical}) {
      for (const std::string& name : *kind) label.push_back({name});
    }
    std::vector<Partition> partitions = partitions_of(paths.front());
    find_columns(paths.front(), label, names, partitions);  // For any name that is in doubt.
    assign_kinds(data, paths.front(), numeric, categorical);
  }

 private:
  std::unique_ptr<RecordReader> make_reader(const std::string& path) const override {
    if (reads_labels() && settings_.label.empty())
      throw InputError("data.label is missing; name the column to predict");
    return std::make_unique<CsvReader>(path, settings_, columns_, reading_,
                                       wanted_names(settings_.label));
  }

  /// Gives the number of rows.
  std::size_t take_census(const std::string& path, const CsvLayout& layout,
                          std::vector<ValueCensus>& census) const {
    std::vector<std::string> lists;
    for (const auto& each : columns_.lists()) lists.push_back(each.first);
    const std::vector<bool> is_list = picked_by(lists, layout.names);
    const std::array<Column, 2> kinds{Column{.length = 1}, Column{.length = 2}};
    CsvRows rows = rows_of_data(path, settings_, layout);
    std::size_t count = 0;
    for (; count < kRowsToLearnFrom && rows.advance(); ++count) {
      if (rows.cells().size() < census.size() || repeats_header(rows.cells(), layout.names))
        continue;
      for (std::size_t i = 0; i < census.size(); ++i) {
        columns_.each_value(kinds.at(is_list[i] ? 1 : 0), rows.cells()[i],
                            [&](std::size_t, std::string_view text) { census[i].add(text); });
      }
    }
    return count;
  }

  CsvSettings settings_;
  Columns columns_;
};

}  // namespace

std::unique_ptr<DataSource> make_csv_source(Options& options) {
  return std::make_unique<CsvSource>(options);
}

}  // namespace easgd
