#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "data/byte_stream.h"
#include "easgd/base/text_decoder.h"

namespace easgd {

/// The rows of delimited text, with RFC 4180's quotes and any kind of line end. Cells lose the
/// spaces around them, and rows with nothing in them are passed over. Every failure is an
/// InputError that names the file and the line.
class CsvRows {
 public:
  static constexpr std::size_t kMaxRowBytes = std::size_t{4} << 20U;
  static constexpr std::size_t kMaxCells = std::size_t{1} << 18U;
  /// The delimiter that is any run of spaces and tabs.
  static constexpr const char* kBlanks = "whitespace";

  /// It starts after the first `skipped` rows.
  CsvRows(const std::string& path, const std::string& encoding, const std::string& delimiter,
          std::size_t skipped = 0);
  CsvRows(const CsvRows&) = delete;
  CsvRows& operator=(const CsvRows&) = delete;

  /// False at the end.
  bool advance();
  /// They last until the next `advance`.
  const std::vector<std::string_view>& cells() const { return cells_; }
  /// Where the row starts, as "FILE:LINE".
  std::string place() const { return path_ + ":" + std::to_string(row_line_); }

 private:
  static constexpr int kEnd = -1;

  int peek();
  int take();
  void read_quoted();
  bool read_plain_row();
  void read_row();
  void keep(int letter);
  void end_cell(std::size_t end);

  std::string path_;
  ByteStream bytes_;
  TextDecoder decoder_;
  std::string text_;  ///< The part that `unread_` lies in.
  std::string delimiter_;
  bool has_blanks_;
  std::string_view unread_;
  std::size_t line_ = 1;
  std::size_t row_line_ = 1;
  std::string row_;
  std::vector<std::size_t> ends_;
  std::vector<std::string_view> cells_;
};

/// A cell of a comma-separated file.
std::string csv_cell(std::string_view text);
/// The same for a spreadsheet, which would run a cell that starts as a formula does.
std::string text_cell(const std::string& text);

}  // namespace easgd
