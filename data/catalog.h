#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "easgd/base/random_file.h"

namespace easgd {

/// The files that a job's patterns name, as they were when it first looked. So they hold still
/// while it runs, and a store is asked once. Any thread may use it.
class Catalog {
 public:
  /// Files and folders. Empty if there are none. Throws InputError for a pipe.
  std::vector<FileEntry> match(const std::string& pattern);
  /// A folder's files at any depth, less hidden ones and what archivers leave behind.
  std::vector<FileEntry> below(const std::string& folder);
  /// Those of them that hold a table's rows, as Spark and its kin write one. Throws InputError for
  /// a table that only its log can tell, or that is still being written.
  std::vector<FileEntry> parts_in(const std::string& folder);
  /// Of a file that it has listed.
  std::uint64_t size_of(const std::string& path);

 private:
  template <class List>
  std::vector<FileEntry> remembered(const std::string& key, const List& list);

  std::mutex mutex_;
  std::map<std::string, std::vector<FileEntry>> lists_;
  std::map<std::string, std::uint64_t> sizes_;
};

/// Such as `_SUCCESS`.
bool is_marker(const std::string& path);

struct Partition {
  std::string name;
  std::string value;  ///< Empty if it is missing.
};

/// The columns that a path's folders give, as in `clicks/day=2026-01-05/part-0.parquet`.
std::vector<Partition> partitions_of(const std::string& path);

}  // namespace easgd
