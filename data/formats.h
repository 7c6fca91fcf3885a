#pragma once

#include <string>

#include "data/catalog.h"

namespace easgd {

/// The format that a path's name suggests. One that suggests none is of images, or CSV if the
/// config names columns.
std::string format_by_name(const std::string& path, bool has_columns);

/// By the content of a pattern's first file, where that is plain to see or the name is silent.
/// Where no file can be read, by the name.
std::string guess_format(const std::string& pattern, bool has_columns, Catalog& catalog);

bool has_compression_extension(const std::string& path);
/// The last extension in lower case, such as ".csv", passing over one of compression.
std::string extension_of(const std::string& path);

}  // namespace easgd
