#pragma once

#include <optional>
#include <string>
#include <vector>

namespace easgd {

/// What a config says of its delimited files.
struct CsvSettings {
  std::string encoding;
  std::string delimiter;  ///< Empty if it is to be found.
  std::optional<char> decimal;
  std::size_t skip_rows = 0;
  std::vector<std::string> names;  ///< Of all columns, for a file without a header.
  std::string label;
};

/// Where one file has its rows and columns.
struct CsvLayout {
  std::string delimiter = ",";
  std::size_t rows_before_data = 0;  ///< Titles and the header, less any empty rows.
  std::vector<std::string> names;    ///< The header's, the config's, or else "1", "2" and so on.
};

/// Looks at a file's first rows for a layout that has the `wanted` columns. With `wants_others`,
/// those are not all that is needed. A file with no rows has no names. Throws InputError.
CsvLayout find_layout(const std::string& path, const CsvSettings& settings,
                      const std::vector<std::string>& wanted, bool wants_others = false);

}  // namespace easgd
