#include "data/csv_rows.h"

#include <algorithm>

#include "data/names.h"
#include "data/numbers.h"
#include "easgd/error.h"

namespace easgd {

CsvRows::CsvRows(const std::string& path, const std::string& encoding, const std::string& delimiter,
                 std::size_t skipped)
    : path_(path),
      bytes_(path),
      decoder_(path, encoding),
      delimiter_(delimiter == kBlanks ? " " : delimiter),
      has_blanks_(delimiter == kBlanks) {
  if (peek() != kEnd && (unread_.starts_with("PK\3\4") || unread_.starts_with("\xd0\xcf\x11\xe0")))
    throw InputError(path + " is a workbook or an archive, and not text; save or unpack it as CSV");
  while (skipped > 0 && advance()) --skipped;
}

int CsvRows::peek() {
  if (unread_.empty()) {
    constexpr std::size_t kPartBytes = std::size_t{1} << 16U;
    const std::string part = bytes_.read(kPartBytes);
    unread_ = text_ = decoder_.decode(part, part.size() < kPartBytes);
  }
  return unread_.empty() ? kEnd : static_cast<unsigned char>(unread_.front());
}

/// Every kind of line end comes as one '\n'.
int CsvRows::take() {
  const int letter = peek();
  if (letter == kEnd) return letter;
  unread_.remove_prefix(1);
  if (letter != '\r' && letter != '\n') return letter;
  if (letter == '\r' && peek() == '\n') unread_.remove_prefix(1);
  ++line_;
  return '\n';
}

void CsvRows::keep(int letter) {
  if (letter == 0) {
    throw InputError(place() +
                     ": there is a zero byte, so this is not text; set data.format, or if it is "
                     "UTF-16 with no byte-order mark, data.encoding: UTF-16LE");
  }
  if (row_.size() > kMaxRowBytes)
    throw InputError(place() + ": the row is over 4 MiB long; is a quote left open?");
  row_ += static_cast<char>(letter);
}

void CsvRows::read_quoted() {
  const std::size_t first_line = line_;
  for (int letter = take(); letter != '"' || peek() == '"'; letter = take()) {
    if (letter == kEnd) throw InputError(place() + ": a quote is never closed");
    keep(letter == '"' ? take() : letter);
  }
  // Two stray quotes would otherwise swallow the rows between them.
  if (const int next = peek(); line_ != first_line && next != (delimiter_.front() & 0xff) &&
                               next != kEnd && std::isspace(next) == 0)
    throw InputError(place() + ": a quote is left open, and runs on into line " +
                     std::to_string(line_));
}

/// Most rows lie whole in the buffer, and have no quote.
bool CsvRows::read_plain_row() {
  if (delimiter_.size() > 1 || has_blanks_) return false;
  const char delimiter = delimiter_.front();
  std::size_t end = 0;
  for (; end < unread_.size(); ++end) {
    const char letter = unread_[end];
    if (letter == delimiter) {
      ends_.push_back(end);
    } else if (letter <= '"' &&
               (letter == '\n' || letter == '\r' || letter == '"' || letter == 0)) {
      break;
    }
  }
  if (end == unread_.size() || unread_[end] == '"' || unread_[end] == 0) {
    ends_.clear();
    return false;
  }
  row_ = unread_.substr(0, end);
  ends_.push_back(end);
  unread_.remove_prefix(end);
  take();
  return true;
}

void CsvRows::read_row() {
  row_.clear();
  ends_.clear();
  row_line_ = line_;
  if (read_plain_row()) return;
  bool at_start = true;
  std::size_t unquoted_from = 0;
  for (int letter = take(); letter != '\n' && letter != kEnd; letter = take()) {
    const bool is_blank = letter == ' ' || letter == '\t';
    if (letter == '"' && at_start) {
      read_quoted();
      unquoted_from = row_.size();
      at_start = false;
      continue;
    }
    if (has_blanks_ && is_blank && at_start) continue;
    keep(has_blanks_ && is_blank ? ' ' : letter);
    at_start = at_start && is_blank;
    if (!std::string_view(row_).substr(unquoted_from).ends_with(delimiter_)) continue;
    end_cell(row_.size() - delimiter_.size());
    unquoted_from = row_.size();
    at_start = true;
  }
  if (!has_blanks_ || !at_start) end_cell(row_.size());
}

void CsvRows::end_cell(std::size_t end) {
  if (ends_.size() == kMaxCells) throw InputError(place() + ": the row has over 262,144 cells");
  ends_.push_back(end);
}

bool CsvRows::advance() {
  while (peek() != kEnd) {
    read_row();
    if (row_.starts_with("\xef\xbb\xbf")) row_.replace(0, 3, "   ");  // Where files were joined.
    if (row_ == "\x1a") continue;                                     // DOS's mark for the end.
    cells_.clear();
    std::size_t begin = 0;
    for (const std::size_t end : ends_) {
      cells_.push_back(without_spaces(std::string_view(row_).substr(begin, end - begin)));
      begin = end + delimiter_.size();
    }
    if (std::any_of(cells_.begin(), cells_.end(), [](auto cell) { return !cell.empty(); }))
      return true;
  }
  return false;
}

std::string csv_cell(std::string_view text) {
  if (text.find_first_of(",\"\r\n") == std::string_view::npos) return std::string(text);
  std::string cell = "\"";
  for (const char letter : text) cell.append(letter == '"' ? 2 : 1, letter);
  return cell + '"';
}

std::string text_cell(const std::string& text) {
  const bool is_formula = text.find_first_of("=+-@\t\r") == 0 && !parse_number(text);
  return csv_cell(is_formula ? "'" + text : text);
}

}  // namespace easgd
