#include "easgd/base/appended_file.h"

#include <fcntl.h>
#include <unistd.h>

#include <condition_variable>
#include <mutex>
#include <set>
#include <thread>

#include "easgd/base/file.h"
#include "easgd/base/object_store.h"
#include "easgd/base/signals.h"

namespace easgd {
namespace {

class AppendedLocalFile final : public AppendedFile {
 public:
  explicit AppendedLocalFile(std::string path)
      : path_(std::move(path)),
        file_(::open(path_.c_str(), O_RDWR | O_CREAT | O_APPEND | O_CLOEXEC, 0666)) {
    if (!file_) throw write_error(path_, errno);
    const off_t whole = size();
    off_t end = whole;
    for (char last = 0; end > 0 && ::pread(file_.get(), &last, 1, end - 1) == 1 && last != '\n';)
      --end;
    if (end < whole && ::ftruncate(file_.get(), end) != 0) throw write_error(path_, errno);
  }

  void append(std::string_view text) override {
    const off_t before = size();
    try {
      write_all(file_, text, path_);
    } catch (const Error&) {
      if (::ftruncate(file_.get(), before) != 0) throw write_error(path_, errno);
      throw;
    }
  }

 private:
  off_t size() const { return std::max<off_t>(::lseek(file_.get(), 0, SEEK_END), 0); }

  std::string path_;
  Descriptor file_;
};

class AppendedObject;

struct OpenObjects {
  std::mutex mutex;
  std::set<AppendedObject*> all;
};

OpenObjects& open_objects() {
  static auto* const objects = new OpenObjects;  // A log outlives other statics.
  return *objects;
}

class AppendedObject final : public AppendedFile {
 public:
  AppendedObject(std::string url, std::function<bool()> may_write)
      : url_(std::move(url)), may_write_(std::move(may_write)) {
    const std::lock_guard lock(open_objects().mutex);
    open_objects().all.insert(this);
  }
  AppendedObject(const AppendedObject&) = delete;
  AppendedObject& operator=(const AppendedObject&) = delete;
  /// It sends nothing, since the store's client may be gone by now.
  ~AppendedObject() override {
    const std::lock_guard lock(open_objects().mutex);
    open_objects().all.erase(this);
  }

  void append(std::string_view text) override {
    const std::lock_guard lock(mutex_);
    unsent_ += text;
  }

  /// Gives the size of the whole.
  std::size_t flush() {
    const std::lock_guard one_at_a_time(sending_);
    std::unique_lock lock(mutex_);
    const std::string news = unsent_;
    lock.unlock();
    if (news.empty() || (may_write_ && !may_write_())) return 0;
    try {
      const store::Impatient impatient;
      if (!sent_) sent_ = file_exists(url_) ? read_file(url_) : "";
      write_file(url_, {*sent_, news});
    } catch (const Error&) {  // The next attempt has these lines too.
      return 0;
    }
    lock.lock();
    unsent_.erase(0, news.size());
    return sent_->append(news).size();
  }

 private:
  void keep_sending(const std::stop_token& stop) {
    constexpr double kBytesASecond = 100e3;
    block_stop_signals();
    std::mutex mutex;
    std::unique_lock lock(mutex);
    std::condition_variable_any never;
    for (std::size_t size = 0;; size = flush()) {
      const double seconds = std::max(2.0, static_cast<double>(size) / kBytesASecond);
      never.wait_for(lock, stop, from_seconds(seconds), [] { return false; });
      if (stop.stop_requested()) return;
    }
  }

  std::string url_;
  std::function<bool()> may_write_;
  std::mutex mutex_;
  std::string unsent_;
  std::mutex sending_;
  std::optional<std::string> sent_;
  std::jthread sender_{[this](const std::stop_token& stop) { keep_sending(stop); }};
};

}  // namespace

std::unique_ptr<AppendedFile> AppendedFile::open(const std::string& path,
                                                 std::function<bool()> may_write) {
  if (is_url(path)) return std::make_unique<AppendedObject>(path, std::move(may_write));
  return std::make_unique<AppendedLocalFile>(path);
}

void AppendedFile::flush_all() {
  const std::lock_guard lock(open_objects().mutex);
  for (AppendedObject* each : open_objects().all) each->flush();
}

}  // namespace easgd
