#include "easgd/base/object_store.h"

#include <fmt/format.h>

#include <algorithm>
#include <map>
#include <mutex>
#include <thread>

#include "easgd/base/file.h"
#include "easgd/base/log.h"
#include "easgd/base/modules.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"

namespace easgd {

bool is_url(std::string_view path) {
  const std::size_t colon = path.find(':');
  if (colon == 0 || colon >= path.find('/') || !path.substr(colon).starts_with(":/")) return false;
  // Hadoop writes its own with one slash, and path libraries make one of two.
  const std::string scheme = lower_case(path.substr(0, colon));
  return path.substr(colon).starts_with("://") || matches(scheme, "s3[an]?|gs|hdfs|dbfs|file");
}

std::string checked_url(const std::string& url) {
  const std::string scheme = url.substr(0, url.find(':'));
  const std::vector<std::string> parts = split(url.substr(scheme.size() + 1), '/');
  if (!matches(scheme, "s3|gs|hdfs") || parts.size() < 3 || !parts[1].empty() || parts[2].empty()) {
    throw InputError(
        fmt::format("{} is a URL that easgd cannot use; write s3://BUCKET/PATH, gs://BUCKET/PATH, "
                    "hdfs://HOST:PORT/PATH or a plain path",
                    printable(url)));
  }
  if (scheme != "hdfs" && parts[2].find_first_of("@:") != std::string::npos)
    throw InputError(
        fmt::format("an {}:// URL takes only a bucket and a path; give keys and the "
                    "endpoint in the environment",
                    scheme));
  std::string plain = scheme + ":/";
  for (const std::string& part : parts) {
    if (part == "..") throw InputError(printable(url) + " has `..`, which a store does not follow");
    if (!part.empty() && part != ".") plain += "/" + part;
  }
  return plain;
}

void require_local(const std::string& path, const std::string& what) {
  if (is_url(path))
    throw InputError(fmt::format("{} takes a local path, and not {}", what, printable(path)));
}

namespace store {
namespace {

using namespace std::chrono_literals;

/// A store that has never answered is more likely misnamed than away.
constexpr Duration kPatienceAtFirst = 10s;
constexpr Duration kPatienceWhenStopping = 15s;

struct Download {
  FileEntry entry;
  std::weak_ptr<const Descriptor> file;
};

struct Shared {
  std::mutex mutex;
  Duration patience = 60s;
  std::optional<Instant> first_answer_at;
  std::optional<Instant> away_since;
  bool has_warned = false;
  std::map<std::string, Download> downloads;
  int keepers = 0;
  std::vector<std::shared_ptr<const Descriptor>> kept;
};

Shared& shared() {
  static auto* const state = new Shared;  // Threads may outlive `main`.
  return *state;
}

thread_local int impatience = 0;
thread_local std::function<void()> fence;

/// Whether to try again. Patience is for an outage, however many calls meet it.
bool waits_after(const StoreFailure& failure) {
  Shared& state = shared();
  std::unique_lock lock(state.mutex);
  if (!state.away_since) state.away_since = Clock::now();
  Duration patience = state.patience;
  if (!state.first_answer_at) patience = std::min(patience, kPatienceAtFirst);
  if (stop_requested()) patience = std::min(patience, kPatienceWhenStopping);
  // Keys that have worked for a while are most likely being renewed.
  const bool has_worked =
      state.first_answer_at && *state.away_since - *state.first_answer_at > kPatienceAtFirst;
  if (failure.code() == ExitCode::kBadInput)
    patience = std::min(patience, has_worked ? kPatienceAtFirst : Duration());
  if (impatience > 0 || Clock::now() - *state.away_since >= patience) return false;
  const bool warns = !std::exchange(state.has_warned, true);
  lock.unlock();
  if (warns)
    log::warning(fmt::format("{}; trying again for up to {:.0f} s", printable(failure.what()),
                             to_seconds(patience)));
  return true;
}

template <class Call>
auto persist(const std::string& url, const Call& call) {
  const std::string plain = checked_url(url);
  ObjectStores& stores = arrow_module(plain).stores();
  for (Duration pause = 50ms;; pause = std::min<Duration>(2 * pause, 1s)) {
    try {
      auto result = call(stores, plain);
      const std::lock_guard lock(shared().mutex);
      if (!shared().first_answer_at) shared().first_answer_at = Clock::now();
      shared().has_warned = false;
      shared().away_since.reset();
      return result;
    } catch (const StoreFailure& failure) {
      if (!waits_after(failure)) throw;
    }
    std::this_thread::sleep_for(pause);
  }
}

class PersistentFile final : public RandomFile {
 public:
  PersistentFile(std::unique_ptr<RandomFile> file, std::string url)
      : file_(std::move(file)), url_(std::move(url)) {}

  std::uint64_t size() const override { return file_->size(); }
  std::size_t read(std::uint64_t offset, void* out, std::size_t count) override {
    if (offset >= size()) return 0;
    return persist(url_, [&](auto&&...) { return file_->read(offset, out, count); });
  }

 private:
  std::unique_ptr<RandomFile> file_;
  std::string url_;
};

}  // namespace

void set_patience(Duration patience) {
  const std::lock_guard lock(shared().mutex);
  shared().patience = patience;
}

Impatient::Impatient() { ++impatience; }
Impatient::~Impatient() { --impatience; }

Fence::Fence(std::function<void()> check) { fence = std::move(check); }
Fence::~Fence() { fence = {}; }

KeepDownloads::KeepDownloads() {
  const std::lock_guard lock(shared().mutex);
  ++shared().keepers;
}

KeepDownloads::~KeepDownloads() {
  const std::lock_guard lock(shared().mutex);
  if (--shared().keepers == 0) shared().kept.clear();
}

std::optional<FileEntry> stat(const std::string& url) {
  return persist(url, [](ObjectStores& stores, const auto& plain) { return stores.stat(plain); });
}

std::vector<FileEntry> list(const std::string& url, bool recursive) {
  return persist(
      url, [&](ObjectStores& stores, const auto& plain) { return stores.list(plain, recursive); });
}

std::unique_ptr<RandomFile> open(const std::string& url) {
  auto file =
      persist(url, [](ObjectStores& stores, const auto& plain) { return stores.open(plain); });
  if (!file) throw InputError(fmt::format("cannot read {}: {}", url, describe_errno(ENOENT)));
  return std::make_unique<PersistentFile>(std::move(file), url);
}

std::shared_ptr<const Descriptor> download(const std::string& url) {
  Shared& state = shared();
  const FileEntry entry = stat(url).value_or(FileEntry());
  std::unique_lock lock(state.mutex);
  std::erase_if(state.downloads, [](const auto& each) { return each.second.file.expired(); });
  const auto known = state.downloads.find(url);
  auto copy = known != state.downloads.end() && known->second.entry == entry
                  ? known->second.file.lock()
                  : nullptr;
  if (!copy) {
    lock.unlock();
    const std::unique_ptr<RandomFile> source = open(url);
    copy = std::make_shared<Descriptor>(scratch_file());
    std::string block(std::min<std::uint64_t>(source->size(), 8U << 20U), 0);
    for (std::uint64_t at = 0; at < source->size(); at += block.size()) {
      block.resize(source->read(at, block.data(), block.size()));
      write_all(*copy, block, "a copy of " + url + " in TMPDIR");
    }
    lock.lock();
    state.downloads[url] = {entry, copy};
  }
  if (state.keepers > 0) state.kept.push_back(copy);
  return copy;
}

void upload(const std::string& url, RandomFile& content) {
  persist(url, [&](ObjectStores& stores, const auto& plain) {
    stores.put(plain, content, fence);
    return true;
  });
  const std::lock_guard lock(shared().mutex);
  shared().downloads.erase(url);
}

void remove(const std::string& url) {
  persist(url, [](ObjectStores& stores, const auto& plain) {
    stores.remove(plain);
    return true;
  });
}

}  // namespace store
}  // namespace easgd
