#pragma once

// What is where, on a disk or in a store. For a URL, any of these may throw StoreFailure.

#include <functional>
#include <optional>
#include <vector>

#include "easgd/base/random_file.h"

namespace easgd {

std::optional<FileEntry> stat_file(const std::string& path);
bool is_folder(const std::string& path);
/// The names in a folder, sorted. None if it cannot be listed.
std::vector<std::string> names_in(const std::string& folder);
/// The files at any depth, sorted, less those in or with a name that `is_left_out`. Throws
/// InputError.
std::vector<FileEntry> files_below(const std::string& folder,
                                   const std::function<bool(const std::string&)>& is_left_out);
/// What a shell would make of the pattern, sorted.
std::vector<FileEntry> match_files(const std::string& pattern);
/// A file, or a folder with all that it holds. A disk's failures are ignored.
void remove_tree(const std::string& path);

inline std::string name_of(const std::string& path) { return path.substr(path.rfind('/') + 1); }

}  // namespace easgd
