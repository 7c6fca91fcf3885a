#pragma once

// Files that a URL names. Programs use the functions of file.h, which come here for such paths.
// A call is repeated while its store is away, and then throws StoreFailure.

#include "easgd/base/arrow_module.h"
#include "easgd/base/time.h"

namespace easgd {

class Descriptor;

/// Of any scheme.
bool is_url(std::string_view path);
/// Without doubled or final slashes. Throws InputError unless it is of s3, gs or hdfs.
std::string checked_url(const std::string& url);
/// Throws InputError for a URL. `what` is the flag or key that gave it.
void require_local(const std::string& path, const std::string& what);

namespace store {

/// How long a store may be away before calls give up. It is a minute until this is called.
void set_patience(Duration patience);

/// While one lives, its thread's calls get one attempt. It is for what must not hold training up.
class Impatient {
 public:
  Impatient();
  Impatient(const Impatient&) = delete;
  Impatient& operator=(const Impatient&) = delete;
  ~Impatient();
};

/// While one lives, its thread calls `check` just before an upload takes effect.
class Fence {
 public:
  explicit Fence(std::function<void()> check);
  Fence(const Fence&) = delete;
  Fence& operator=(const Fence&) = delete;
  ~Fence();
};

/// While any lives, no download is dropped, so a file that is opened twice comes once.
class KeepDownloads {
 public:
  KeepDownloads();
  KeepDownloads(const KeepDownloads&) = delete;
  KeepDownloads& operator=(const KeepDownloads&) = delete;
  ~KeepDownloads();
};

std::optional<FileEntry> stat(const std::string& url);
std::vector<FileEntry> list(const std::string& url, bool recursive);
/// Throws InputError if there is no such file.
std::unique_ptr<RandomFile> open(const std::string& url);
/// A copy in a file with no name. Throws likewise.
std::shared_ptr<const Descriptor> download(const std::string& url);
void upload(const std::string& url, RandomFile& content);
void remove(const std::string& url);

}  // namespace store
}  // namespace easgd
