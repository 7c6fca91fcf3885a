#include "data/catalog.h"

#include <algorithm>
#include <charconv>
#include <filesystem>

#include "easgd/base/file.h"
#include "easgd/base/folders.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

/// What file managers, archivers, notebooks and S3's older clients leave behind.
bool is_litter(const std::string& name) {
  return name.starts_with('.') || name == "__MACOSX" || name == "@eaDir" ||
         name.ends_with("_$folder$");
}

std::string without_escapes(const std::string& text) {
  std::string plain;
  for (std::size_t at = 0; at < text.size(); ++at) {
    unsigned char byte = 0;
    const bool is_escape =
        text[at] == '%' && at + 2 < text.size() &&
        std::from_chars(&text[at + 1], &text[at + 3], byte, 16).ptr == &text[at + 3];
    plain += is_escape ? static_cast<char>(byte) : text[at];
    at += is_escape ? 2 : 0;
  }
  return plain;
}

}  // namespace

template <class List>
std::vector<FileEntry> Catalog::remembered(const std::string& key, const List& list) {
  const std::lock_guard lock(mutex_);
  if (const auto known = lists_.find(key); known != lists_.end()) return known->second;
  std::vector<FileEntry> entries = list();
  for (const FileEntry& entry : entries) sizes_[entry.path] = entry.size;
  if (!entries.empty()) lists_[key] = entries;
  return entries;
}

std::vector<FileEntry> Catalog::match(const std::string& pattern) {
  if (std::error_code absent; std::filesystem::is_other(pattern, absent))
    throw InputError(pattern +
                     " is a pipe or a device, but data is read more than once; save it as a file");
  return remembered("match " + pattern, [&] { return match_files(pattern); });
}

std::vector<FileEntry> Catalog::below(const std::string& folder) {
  return remembered("below " + folder, [&] { return files_below(folder, is_litter); });
}

std::vector<FileEntry> Catalog::parts_in(const std::string& folder) {
  return remembered("parts " + folder, [&] {
    const std::vector<std::string> names = names_in(folder);
    const auto has = [&](const char* name) { return std::ranges::binary_search(names, name); };
    if (has("_delta_log") || has(".hoodie"))
      throw InputError(folder +
                       " is a Delta or Hudi table, whose files also hold rows that were since "
                       "removed; write it out as plain Parquet");
    if (has("_temporary") && !has("_SUCCESS"))
      throw InputError(folder +
                       " has _temporary and no _SUCCESS, so its writer has not finished; wait for "
                       "it, or name the files with a glob");
    std::vector<FileEntry> parts = files_below(folder, [](const std::string& name) {
      return is_litter(name) || (name.starts_with('_') && name.find('=') == std::string::npos);
    });
    std::erase_if(parts, [](const FileEntry& part) { return part.size == 0; });
    return parts;
  });
}

std::uint64_t Catalog::size_of(const std::string& path) {
  const std::lock_guard lock(mutex_);
  return sizes_[path];
}

bool is_marker(const std::string& path) {
  const std::string name = name_of(path);
  return name.starts_with('_') && name.find_first_of(".=") == std::string::npos;
}

std::vector<Partition> partitions_of(const std::string& path) {
  std::vector<std::string> folders = split(path, '/');
  folders.pop_back();
  std::vector<Partition> found;
  for (const std::string& folder : folders) {
    const std::size_t equals = folder.find('=');
    if (equals == 0 || equals == std::string::npos) continue;
    Partition own{without_escapes(folder.substr(0, equals)),
                  without_escapes(folder.substr(equals + 1))};
    if (own.value == "__HIVE_DEFAULT_PARTITION__") own.value.clear();
    std::erase_if(found, [&](const Partition& outer) { return outer.name == own.name; });
    found.push_back(own);
  }
  return found;
}

}  // namespace easgd
