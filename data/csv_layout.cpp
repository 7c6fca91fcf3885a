#include "data/csv_layout.h"

#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "data/columns.h"
#include "data/csv_rows.h"
#include "data/labels.h"
#include "data/numbers.h"
#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd {
namespace {

using Row = std::vector<std::string>;

/// The top of a file, as one delimiter cuts it.
struct Top {
  std::string delimiter;
  std::vector<Row> rows;
  std::vector<std::string> places;
  std::optional<InputError> failure;  ///< That cut it short.
};

Top read_top(const std::string& path, const CsvSettings& settings, const std::string& delimiter) {
  constexpr std::size_t kRows = 30;
  constexpr std::size_t kMostBytes = std::size_t{16} << 20U;
  Top top{delimiter};
  CsvRows rows(path, settings.encoding, delimiter, settings.skip_rows);
  try {
    for (std::size_t bytes = 0; top.rows.size() < kRows && bytes < kMostBytes && rows.advance();) {
      Row& row = top.rows.emplace_back(rows.cells().begin(), rows.cells().end());
      if (delimiter == CsvRows::kBlanks && row.size() > 1 && row.front() == "#")
        row.erase(row.begin());  // As NumPy starts a header.
      for (const std::string& cell : row) bytes += sizeof(std::string) + cell.size();
      top.places.push_back(rows.place());
    }
  } catch (const InputError& failure) {
    top.failure = failure;
  }
  return top;
}

std::size_t filled(const Row& row) { return row.size() - std::count(row.begin(), row.end(), ""); }

/// Less any empty cells at its end.
std::size_t length_of(const Row& row) {
  return row.rend() -
         std::find_if(row.rbegin(), row.rend(), [](const auto& cell) { return !cell.empty(); });
}

/// The length that most rows have, which a title's or a broken row's does not change.
std::size_t usual_width(const Top& top) {
  std::vector<std::size_t> widths{0};
  for (const Row& row : top.rows) widths.push_back(row.size());
  std::sort(widths.begin(), widths.end());
  return widths[widths.size() * 3 / 4];
}

/// A row of data starts with a gap or a number, or has more to it than a line of prose.
bool is_title(const Row& row, std::size_t width) {
  return !Columns::is_usually_missing(row.front()) && !parse_number(row.front()) && width > 1 &&
         filled(row) <= (row.size() < width && width > 4 ? 2 : 1);
}

std::vector<std::string> lacking(const Row& row, const std::vector<std::string>& wanted) {
  std::set<std::string> keys;
  for (const std::string& cell : row) keys.insert(name_key(cell));
  std::vector<std::string> absent = wanted;
  std::erase_if(absent, [&](const std::string& name) { return keys.contains(name_key(name)); });
  return absent;
}

/// Numbers are names only if they count from 0, as pandas writes them.
bool may_be_header(const Row& row) {
  const std::size_t first = row.front().empty() ? 1 : 0;
  bool counts = true;
  for (std::size_t i = first; i < row.size(); ++i)
    counts = counts && row[i] == std::to_string(i - first);
  return counts || std::any_of(row.begin(), row.end(), [](const auto& cell) {
           return !cell.empty() && !parse_number(cell);
         });
}

std::optional<CsvLayout> with_header(const Top& top, const std::vector<std::string>& wanted,
                                     bool by_position) {
  for (std::size_t index = 0; index < top.rows.size(); ++index) {
    const Row& row = top.rows[index];
    if (is_title(row, usual_width(top))) continue;
    // A row of data may hold the numbers that stand for columns.
    const bool fits = !by_position || std::all_of(row.begin() + 1, row.end(), parse_integer) ||
                      (wanted.empty() && !std::any_of(row.begin(), row.end(),
                                                      [](auto& c) { return parse_number(c); }));
    if (fits && may_be_header(row) && lacking(row, wanted).empty())
      return CsvLayout{top.delimiter, index + 1,
                       Row(row.begin(), row.begin() + static_cast<std::ptrdiff_t>(length_of(row)))};
    if (by_position) break;
  }
  return std::nullopt;
}

CsvLayout without_header(const Top& top, const CsvSettings& settings,
                         const std::vector<std::string>& wanted) {
  CsvLayout layout{top.delimiter, 0, settings.names};
  const std::size_t width = usual_width(top);
  while (layout.rows_before_data + 1 < top.rows.size() &&
         is_title(top.rows[layout.rows_before_data], width))
    ++layout.rows_before_data;
  while (settings.names.empty() && layout.names.size() < width)
    layout.names.push_back(std::to_string(layout.names.size() + 1));
  // Rows to predict need not have the label.
  const auto label =
      settings.label.empty() ? std::nullopt : find_name(settings.label, layout.names);
  if (label && width + 1 == layout.names.size() &&
      std::count(wanted.begin(), wanted.end(), settings.label) == 0)
    layout.names.erase(layout.names.begin() + static_cast<std::ptrdiff_t>(*label));
  return layout;
}

[[noreturn]] void fail_for_header(const Top& top, const CsvSettings& settings,
                                  const std::vector<std::string>& wanted) {
  const auto best =
      std::min_element(top.rows.begin(), top.rows.end(), [&](const Row& a, const Row& b) {
        return std::pair(lacking(a, wanted).size(), is_title(a, usual_width(top))) <
               std::pair(lacking(b, wanted).size(), is_title(b, usual_width(top)));
      });
  const std::vector<std::string> absent = lacking(*best, wanted);
  const bool is_header = absent.size() < wanted.size();
  throw InputError(
      fmt::format("{}: no column is called {}; the row has {}. {}",
                  top.places[best - top.rows.begin()], some_of(absent), some_of(*best),
                  is_header || !settings.names.empty()
                      ? "Correct the names in the file or in the config"
                      : "If the file has no header, name all its columns in data.columns"));
}

/// The likeliest is first.
std::vector<Top> read_tops(const std::string& path, const CsvSettings& settings,
                           const std::vector<std::string>& delimiters, std::size_t wanted) {
  std::vector<Top> tops;
  for (const std::string& delimiter : delimiters)
    tops.push_back(read_top(path, settings, delimiter));
  // Decimal commas make a row as wide, so among those that cut every row a comma comes last.
  const auto merit = [&](const Top& top) {
    const std::size_t width = usual_width(top);
    const auto even_rows = std::count_if(top.rows.begin(), top.rows.end(),
                                         [&](const Row& row) { return row.size() == width; });
    return std::tuple(width > 1 && width + 1 >= wanted, width == settings.names.size(), even_rows,
                      top.delimiter == "," ? width : 2 * width);
  };
  std::stable_sort(tops.begin(), tops.end(),
                   [&](const Top& a, const Top& b) { return merit(a) > merit(b); });
  return tops;
}

}  // namespace

CsvLayout find_layout(const std::string& path, const CsvSettings& settings,
                      const std::vector<std::string>& wanted, bool wants_others) {
  const bool is_told = !settings.delimiter.empty();
  std::vector<Top> tops = read_tops(
      path, settings, is_told ? Row{settings.delimiter} : Row{",", ";", "\t", "|"}, wanted.size());
  // These may as well be part of a cell, so they count only where too few columns are found.
  for (const char* rare : {"::", CsvRows::kBlanks}) {
    const std::size_t needed = wanted.size() + (wants_others ? 1 : 0);
    const std::size_t width = usual_width(tops.front());
    if (is_told || width >= needed) continue;
    if (Top top = read_top(path, settings, rare);
        usual_width(top) >= needed && (width == 1 || rare[0] == ':'))
      tops.insert(tops.begin(), std::move(top));
  }
  const bool by_position =
      settings.names.empty() && std::all_of(wanted.begin(), wanted.end(), parse_integer);

  std::optional<CsvLayout> layout;
  for (const Top& top : tops) {
    if (!layout && (!by_position || &top == &tops.front()))
      layout = with_header(top, wanted, by_position);
  }
  const Top& likeliest = tops.front();
  if (!layout) {
    if (likeliest.failure) throw InputError(*likeliest.failure);
    if (likeliest.rows.empty()) return {};
    layout = without_header(likeliest, settings, wanted);
    // A header with a name wrong must not pass for a row of data.
    const bool has_header =
        !by_position &&
        2 * lacking(likeliest.rows[layout->rows_before_data], wanted).size() < wanted.size();
    if (has_header || !lacking(layout->names, wanted).empty())
      fail_for_header(likeliest, settings, wanted);
  }
  layout->rows_before_data += settings.skip_rows;
  return *layout;
}

}  // namespace easgd
