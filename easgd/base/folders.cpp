#include "easgd/base/folders.h"

#include <fmt/format.h>
#include <fnmatch.h>
#include <glob.h>
#include <sys/stat.h>

#include <algorithm>
#include <filesystem>

#include "easgd/base/file.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

/// With the folders that exist as they are written kept from being read as a pattern.
std::string for_glob(const std::string& pattern) {
  std::size_t literal = pattern.rfind('/');
  while (literal != 0 && literal != std::string::npos && !file_exists(pattern.substr(0, literal)))
    literal = pattern.rfind('/', literal - 1);
  std::string escaped;
  for (std::size_t at = 0; at < pattern.size(); ++at) {
    if (at < literal && std::string_view("*?[\\").find(pattern[at]) != std::string_view::npos)
      escaped += '\\';
    escaped += pattern[at];
  }
  return escaped;
}

/// A level at a time, so that one day's pattern does not list a year's files.
void match_objects(const std::string& pattern, std::size_t from, std::vector<FileEntry>& found) {
  const std::size_t wild = pattern.find_first_of("*?[", from);
  if (wild == std::string::npos) {
    if (const auto entry = store::stat(pattern)) found.push_back(*entry);
    return;
  }
  const std::size_t begin = pattern.rfind('/', wild);
  const std::size_t end = std::min(pattern.find('/', wild), pattern.size());
  const std::string part = pattern.substr(begin + 1, end - begin - 1);
  for (const FileEntry& entry : store::list(pattern.substr(0, begin), false)) {
    if (::fnmatch(part.c_str(), name_of(entry.path).c_str(), FNM_PERIOD) != 0) continue;
    if (end == pattern.size()) {
      found.push_back(entry);
    } else if (entry.is_folder) {
      match_objects(entry.path + pattern.substr(end), entry.path.size(), found);
    }
  }
}

std::vector<FileEntry> by_path(std::vector<FileEntry> entries) {
  std::ranges::sort(entries, {}, &FileEntry::path);
  return entries;
}

}  // namespace

std::optional<FileEntry> stat_file(const std::string& path) {
  if (is_url(path)) return store::stat(path);
  struct stat facts {};
  if (::stat(path.c_str(), &facts) != 0) return std::nullopt;
  return FileEntry{path, S_ISDIR(facts.st_mode), static_cast<std::uint64_t>(facts.st_size),
                   facts.st_mtim.tv_sec * 1'000'000'000 + facts.st_mtim.tv_nsec};
}

bool is_folder(const std::string& path) { return stat_file(path).value_or(FileEntry()).is_folder; }

std::vector<std::string> names_in(const std::string& folder) {
  std::vector<std::string> names;
  if (is_url(folder)) {
    for (const FileEntry& entry : store::list(folder, false)) names.push_back(name_of(entry.path));
  } else {
    std::error_code absent;
    for (std::filesystem::directory_iterator entry(folder, absent), end; !absent && entry != end;
         entry.increment(absent))
      names.push_back(entry->path().filename());
  }
  std::ranges::sort(names);
  return names;
}

std::vector<FileEntry> files_below(const std::string& folder,
                                   const std::function<bool(const std::string&)>& is_left_out) {
  std::vector<FileEntry> files;
  if (is_url(folder)) {
    files = store::list(folder, true);
    std::erase_if(files, [start = checked_url(folder).size() + 1, &is_left_out](const auto& each) {
      return each.is_folder ||
             std::ranges::any_of(split(each.path.substr(start), '/'), is_left_out);
    });
    return by_path(files);
  }
  using Walk = std::filesystem::recursive_directory_iterator;
  try {
    for (Walk entry(folder, std::filesystem::directory_options::follow_directory_symlink), end;
         entry != end; ++entry) {
      if (is_left_out(entry->path().filename())) {
        entry.disable_recursion_pending();
      } else if (!entry->is_directory()) {  // A broken link fails when it is opened.
        files.push_back(stat_file(entry->path()).value_or(FileEntry{entry->path(), false, 1}));
      }
    }
  } catch (const std::filesystem::filesystem_error& failure) {
    throw InputError(fmt::format("cannot list {}: {}",
                                 failure.path1().empty() ? folder : failure.path1().string(),
                                 failure.code().message()));
  }
  return by_path(files);
}

std::vector<FileEntry> match_files(const std::string& pattern) {
  if (const auto itself = stat_file(pattern)) return {*itself};
  std::vector<FileEntry> found;
  if (is_url(pattern)) {
    match_objects(pattern, pattern.find('/', pattern.find("://") + 3), found);
    return by_path(found);
  }
  glob_t paths{};
  ::glob(for_glob(pattern).c_str(), GLOB_NOSORT, nullptr, &paths);
  for (const char* path : std::span(paths.gl_pathv, paths.gl_pathc))
    found.push_back(stat_file(path).value_or(FileEntry{path, false, 1}));
  ::globfree(&paths);
  return by_path(found);
}

void remove_tree(const std::string& path) {
  if (is_url(path)) return store::remove(path);
  std::error_code ignored;
  std::filesystem::remove_all(path, ignored);
}

}  // namespace easgd
