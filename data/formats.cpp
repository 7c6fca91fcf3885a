#include "data/formats.h"

#include <algorithm>
#include <array>
#include <filesystem>

#include "data/byte_stream.h"
#include "data/file_source.h"
#include "data/image_file.h"
#include "easgd/base/folders.h"
#include "easgd/base/text.h"
#include "easgd/storage/tfrecord.h"

namespace easgd {
namespace {

/// Empty if it is silent.
std::string named_format(const std::string& path) {
  const std::string extension = extension_of(path);
  const std::string name = lower_case(name_of(path));
  const auto has = [&](const char* part) { return name.find(part) != std::string::npos; };
  if (extension == ".npz" || extension == ".npy") return "numpy";
  if (extension == ".csv" || extension == ".tsv" || extension == ".txt" || extension == ".data")
    return "csv";
  if (extension == ".parquet" || extension == ".pq") return "parquet";
  if (extension == ".libsvm" || extension == ".svm") return "libsvm";
  if (has(".tfrec") || has(".record")) return "tfrecord";
  if (extension == ".bin") return "cifar";
  if (has("idx") && has("ubyte")) return "idx";
  return has_image_extension(path) ? "images" : "";
}

/// By its first line that has a feature.
bool is_libsvm(const std::string& start) {
  for (const std::string& line : split(start.substr(0, 4096), '\n')) {
    const std::string row = trimmed(line.substr(0, line.find('#')));
    if (row.empty() || matches(row, "[-+0-9.eE]+")) continue;
    return matches(row.substr(0, 200),
                   "[-+0-9.eE]+[ \t]+(qid:[0-9]+[ \t]+)?[0-9]+:[-+0-9.eE]+([ \t].*)?");
  }
  return false;
}

std::string format_of_file(const std::string& path, bool has_columns) {
  const std::string start = ByteStream(path).read(1 << 12);
  std::string named = named_format(path);
  const bool is_text = start.find('\0') == std::string::npos;
  if (start.starts_with("PAR1") && (!is_text || start[4] == '\x15')) return "parquet";
  if (starts_as_tfrecord(start)) return "tfrecord";
  if (start.starts_with("\x93NUMPY") ||
      (start.starts_with("PK\3\4") && start.find(".npy") != std::string::npos))
    return "numpy";
  if (named != "cifar" && is_image(start)) return "images";
  if (is_text && !matches(extension_of(path), "\\.[ct]sv") && is_libsvm(start)) return "libsvm";
  if (!named.empty()) return named;
  if (start.size() > 4 && start[0] == 0 && start[1] == 0 && start[2] >= 8 && start[2] <= 14)
    return "idx";
  return is_text || has_columns ? "csv" : "images";
}

}  // namespace

bool has_compression_extension(const std::string& path) {
  return std::ranges::any_of(std::array{".gz", ".gzip", ".z", ".zz", ".zlib", ".deflate"},
                             [name = lower_case(path)](auto end) { return name.ends_with(end); });
}

std::string extension_of(const std::string& path) {
  std::filesystem::path name = lower_case(path);
  if (has_compression_extension(path)) name.replace_extension();
  return name.extension();
}

std::string format_by_name(const std::string& path, bool has_columns) {
  const std::string named = named_format(path);
  return !named.empty() ? named : has_columns ? "csv" : "images";
}

std::string guess_format(const std::string& pattern, bool has_columns, Catalog& catalog) {
  for (const FileEntry& entry : catalog.match(for_worker(pattern, "*"))) {
    if (is_marker(entry.path) && entry.path != pattern) continue;
    if (!entry.is_folder && entry.size > 0) return format_of_file(entry.path, has_columns);
    if (!entry.is_folder) continue;
    if (std::ranges::any_of(catalog.below(entry.path), has_image_extension, &FileEntry::path))
      return "images";
    if (const auto parts = catalog.parts_in(entry.path); !parts.empty())
      return format_of_file(parts.front().path, has_columns);
  }
  return format_by_name(pattern, has_columns);
}

}  // namespace easgd
