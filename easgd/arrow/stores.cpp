#include <arrow/filesystem/gcsfs.h>
#include <arrow/filesystem/hdfs.h>
#include <arrow/filesystem/s3fs.h>
#include <arrow/io/interfaces.h>
#include <unistd.h>

#include <algorithm>
#include <cstdlib>
#include <iostream>
#include <map>
#include <mutex>

#include "easgd/arrow/parts.h"

namespace easgd::on_arrow {
namespace {

namespace afs = arrow::fs;

bool mentions(const arrow::Status& status, std::initializer_list<const char*> words) {
  return std::ranges::any_of(
      words, [&](const char* word) { return status.message().find(word) != std::string::npos; });
}

bool is_absent(const arrow::Status& status) {
  return mentions(status, {"Path does not exist", "NO_SUCH_KEY"});
}

void check(const arrow::Status& status, const std::string& url) {
  if (status.ok()) return;
  // Arrow gives the store's reason only in words.
  const bool is_refusal =
      !status.IsIOError() ||
      mentions(status,
               {"ACCESS_DENIED", "ACCESS_KEY", "SIGNATURE", "NO_SUCH_BUCKET", "not found",
                "HTTP status 30", "HTTP status 400", "PERMISSION_DENIED", "Unable to load"});
  const std::size_t cause = status.message().find("AWS Error ");
  throw StoreFailure(
      url + ": " + status.message().substr(cause != std::string::npos ? cause : 0, 500),
      is_refusal ? ExitCode::kBadInput : ExitCode::kPeerUnreachable);
}

template <class T>
T value_of(arrow::Result<T> result, const std::string& url) {
  check(result.status(), url);
  return std::move(result).ValueUnsafe();
}

std::string first_set(std::initializer_list<const char*> variables) {
  for (const char* name : variables) {
    if (const char* value = std::getenv(name); value != nullptr && *value != 0) return value;
  }
  return {};
}

/// Arrow's wheel carries its own TLS library, which does not know where this system keeps them.
std::string certificates_file() {
  std::string file = first_set({"AWS_CA_BUNDLE", "SSL_CERT_FILE"});
  for (const char* usual : {"/etc/ssl/certs/ca-certificates.crt", "/etc/pki/tls/cert.pem"}) {
    if (file.empty() && ::access(usual, R_OK) == 0) file = usual;
  }
  return file;
}

/// It is never finalized: at exit is too late, and a program of the user's tells us no earlier
/// moment. Arrow then leaves its clients alone, as we do, and its warning of that is silenced.
void start_s3() {
  std::atexit([] { std::cerr.clear(); });
  if (afs::IsS3Initialized()) return;  // By the program's own pyarrow.
  check(afs::InitializeS3({afs::S3LogLevel::Off, 1, true}), "S3");
  std::atexit([] { std::cerr.setstate(std::ios::failbit); });
}

std::shared_ptr<afs::FileSystem> connect_to_s3(const std::string& bucket, const std::string& url) {
  [[maybe_unused]] static const bool has_started = (start_s3(), true);
  afs::S3Options options = afs::S3Options::Defaults();
  options.endpoint_override = first_set({"AWS_ENDPOINT_URL_S3", "AWS_ENDPOINT_URL"});
  if (options.endpoint_override.starts_with("http://")) options.scheme = "http";
  options.region = first_set({"AWS_REGION", "AWS_DEFAULT_REGION"});
  if (options.region.empty() && options.endpoint_override.empty())
    options.region = value_of(afs::ResolveS3BucketRegion(bucket), url);
  options.connect_timeout = 3;
  options.request_timeout = 10;  // Of silence.
  options.retry_strategy = afs::S3RetryStrategy::GetAwsStandardRetryStrategy(1);
  options.background_writes = false;  // They would queue a whole file in memory.
  options.allow_delayed_open = true;  // A small file is then one request.
  return value_of(afs::S3FileSystem::Make(options), url);
}

std::shared_ptr<afs::FileSystem> connect_to(const std::string& root, const std::string& url) {
  if (root.starts_with("s3://")) return connect_to_s3(root.substr(5), url);
  if (root.starts_with("hdfs://"))
    return value_of(afs::HadoopFileSystem::Make(value_of(afs::HdfsOptions::FromUri(root), url)),
                    url);
  afs::GcsOptions options = afs::GcsOptions::Defaults();
  options.retry_limit_seconds = 10;
  return value_of(afs::GcsFileSystem::Make(options), url);
}

class RemoteFile final : public RandomFile {
 public:
  RemoteFile(std::shared_ptr<arrow::io::RandomAccessFile> file, const std::string& url)
      : file_(std::move(file)), url_(url), size_(value_of(file_->GetSize(), url)) {}

  std::uint64_t size() const override { return size_; }
  std::size_t read(std::uint64_t offset, void* out, std::size_t count) override {
    if (offset >= size_ || count == 0) return 0;
    const auto wanted = static_cast<std::int64_t>(std::min(count, size_ - offset));
    check(file_->ReadAt(static_cast<std::int64_t>(offset), wanted, false, out).status(), url_);
    return wanted;
  }

 private:
  std::shared_ptr<arrow::io::RandomAccessFile> file_;
  std::string url_;
  std::uint64_t size_;
};

class Stores final : public ObjectStores {
 public:
  Stores() { check(afs::Initialize({certificates_file(), ""}), "TLS"); }

  std::optional<FileEntry> stat(const std::string& url) override {
    const Place place = locate(url);
    const afs::FileInfo info = value_of(place.system->GetFileInfo(place.path), url);
    if (info.type() == afs::FileType::NotFound) return std::nullopt;
    return entry_of(info, place);
  }

  std::vector<FileEntry> list(const std::string& url, bool recursive) override {
    const Place place = locate(url);
    afs::FileSelector selector;
    selector.base_dir = place.path;
    selector.allow_not_found = true;
    selector.recursive = recursive;
    std::vector<FileEntry> entries;
    for (const afs::FileInfo& info : value_of(place.system->GetFileInfo(selector), url))
      entries.push_back(entry_of(info, place));
    return entries;
  }

  std::unique_ptr<RandomFile> open(const std::string& url) override {
    const Place place = locate(url);
    auto file = place.system->OpenInputFile(place.path);
    if (is_absent(file.status())) return nullptr;
    return std::make_unique<RemoteFile>(value_of(std::move(file), url), url);
  }

  void put(const std::string& url, RandomFile& content,
           const std::function<void()>& before_commit) override {
    const Place place = locate(url);
    // Only S3's streams can be given up, so the others get their names when they are whole.
    const std::string draft = url.starts_with("s3:") ? place.path : place.path + ".partial";
    const auto stream = value_of(place.system->OpenOutputStream(draft), url);
    try {
      std::string block(std::min<std::uint64_t>(content.size(), 1U << 20U), 0);
      for (std::uint64_t at = 0; at < content.size(); at += block.size()) {
        block.resize(content.read(at, block.data(), block.size()));
        if (block.empty()) throw Error("the file for " + url + " has been cut short");
        check(stream->Write(block.data(), std::ssize(block)), url);
      }
      if (before_commit) before_commit();
      check(stream->Close(), url);
    } catch (...) {
      // If it cannot be aborted, its destructor would still commit what it has got so far.
      if (!stream->closed() && !stream->Abort().ok()) abandon(stream);
      throw;
    }
    if (draft != place.path) check(place.system->Move(draft, place.path), url);
  }

  void remove(const std::string& url) override {
    const Place place = locate(url);
    const std::optional<FileEntry> entry = stat(url);
    if (!entry) return;
    const arrow::Status status = entry->is_folder ? place.system->DeleteDir(place.path)
                                                  : place.system->DeleteFile(place.path);
    if (!is_absent(status)) check(status, url);
  }

 private:
  struct Place {
    std::shared_ptr<afs::FileSystem> system;
    std::string path;
    std::string prefix;  ///< What the URL has before it.
  };

  Place locate(const std::string& url) {
    const std::size_t host = url.find("://") + 3;
    const std::string root = url.substr(0, url.find('/', host));
    const std::size_t start = url.starts_with("hdfs:") ? root.size() : host;
    const std::lock_guard lock(mutex_);
    std::shared_ptr<afs::FileSystem>& system = systems_[root];
    if (!system) system = connect_to(root, url);
    return {system, url.substr(start), url.substr(0, start)};
  }

  static FileEntry entry_of(const afs::FileInfo& info, const Place& place) {
    return {place.prefix + info.path(), info.IsDirectory(),
            static_cast<std::uint64_t>(std::max<std::int64_t>(info.size(), 0)),
            info.mtime().time_since_epoch().count()};
  }

  void abandon(const std::shared_ptr<arrow::io::OutputStream>& stream) {
    const std::lock_guard lock(mutex_);
    abandoned_.push_back(stream);
  }

  std::mutex mutex_;
  std::map<std::string, std::shared_ptr<afs::FileSystem>> systems_;
  std::vector<std::shared_ptr<arrow::io::OutputStream>> abandoned_;
};

}  // namespace

ObjectStores& object_stores() {
  static auto* const stores = new Stores;  // Threads may outlive `main`.
  return *stores;
}

}  // namespace easgd::on_arrow
