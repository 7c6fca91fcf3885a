#pragma once

// Reading and writing files. A path may be a store's URL, and a call may then throw StoreFailure.

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "easgd/base/random_file.h"
#include "easgd/error.h"

namespace easgd {

/// Owns a file descriptor.
class Descriptor {
 public:
  Descriptor() = default;
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(Descriptor&& other) noexcept : number_(other.release()) {}
  Descriptor& operator=(Descriptor&& other) noexcept {
    std::swap(number_, other.number_);
    return *this;
  }
  ~Descriptor();

  int get() const { return number_; }
  int release() { return std::exchange(number_, -1); }
  explicit operator bool() const { return number_ >= 0; }

 private:
  int number_ = -1;
};

/// A file with no name, in the folder for temporary files. Throws Error.
Descriptor scratch_file();
/// By which this process can open it again.
std::string path_of(const Descriptor& file);
/// `name` is for the Error that it throws.
void write_all(const Descriptor& file, std::string_view bytes, const std::string& name);
Error write_error(const std::string& path, int cause);

/// Every failure is an InputError.
std::unique_ptr<RandomFile> open_file(const std::string& path);

/// A file's bytes, which are read as they are touched. An object is downloaded first.
class MappedFile {
 public:
  /// Throws InputError.
  explicit MappedFile(const std::string& path);
  MappedFile(const MappedFile&) = delete;
  MappedFile& operator=(const MappedFile&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  // These take a part of `bytes`, and leave none of it resident. They throw InputError.
  void copy(std::string_view part, void* out) const;
  /// Visits it in order, in blocks that are whole multiples of `unit`.
  void each_block(std::string_view part, const std::function<void(std::string_view)>& visit,
                  std::size_t unit = 1) const;

 private:
  std::string path_;
  std::shared_ptr<const Descriptor> file_;
  std::string_view bytes_;
};

/// Writes a file piece by piece. Readers see the old file until `commit`, also after a crash.
/// Every failure is an Error.
class FileWriter {
 public:
  explicit FileWriter(std::string path);
  FileWriter(const FileWriter&) = delete;
  FileWriter& operator=(const FileWriter&) = delete;
  ~FileWriter();

  void append(std::string_view bytes);
  std::uint64_t size() const { return size_; }
  /// Where the bytes are until then.
  const std::string& draft() const { return draft_; }
  void commit();

 private:
  std::string path_;
  std::string draft_;
  Descriptor file_;
  std::uint64_t size_ = 0;
  bool is_committed_ = false;
};

/// A file with no place on any disk. Other processes of this user can open it while this lives.
class MemoryFile {
 public:
  /// Throws Error.
  explicit MemoryFile(std::string_view text = {});

  std::string path() const;

 private:
  Descriptor file_;
};

/// Throws InputError if the file cannot be read or is longer than `max_bytes`.
std::string read_file(const std::string& path, std::size_t max_bytes = std::string::npos);

/// Readers see the old file or the whole new one, also after a crash. Throws Error.
void write_file(const std::string& path, const std::vector<std::string_view>& parts);
/// Likewise, in bounded memory.
void copy_file(const std::string& from, const std::string& to);

/// Makes a file's new name outlast a crash, where the file system can.
void sync_folder_of(const std::string& path);

/// A stored file that this release is too old for.
class LaterFormat : public InputError {
 public:
  using InputError::InputError;
};

/// Throws LaterFormat, which names the file and both formats.
void refuse_later_format(const std::string& path, std::int64_t format, std::int64_t newest_known);

/// Makes the folder and its parents. Throws InputError.
void make_folder(const std::string& path);

bool file_exists(const std::string& path);

/// `path` made absolute from `base`, or from the working directory if that is empty. A leading
/// `~/` is the home folder. Throws InputError for a URL of no store.
std::string absolute_path(const std::string& path, const std::string& base = {});

}  // namespace easgd
