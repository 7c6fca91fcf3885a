#include "easgd/base/log.h"

#include <fcntl.h>
#include <spdlog/logger.h>
#include <spdlog/sinks/base_sink.h>
#include <spdlog/sinks/dist_sink.h>
#include <spdlog/sinks/stdout_sinks.h>
#include <unistd.h>

#include <filesystem>
#include <set>

#include "easgd/base/appended_file.h"
#include "easgd/base/file.h"
#include "easgd/base/object_store.h"
#include "easgd/base/process.h"

namespace easgd::log {
namespace {

constexpr const char* kTimedPattern = "%Y-%m-%d %H:%M:%S.%e %n: %v";

class WholeLines final : public spdlog::sinks::base_sink<std::mutex> {
 public:
  explicit WholeLines(const std::string& path) : file_(AppendedFile::open(path)) {}

 private:
  void sink_it_(const spdlog::details::log_msg& message) override {
    spdlog::memory_buf_t line;
    formatter_->format(message, line);
    file_->append({line.data(), line.size()});
  }
  void flush_() override {}

  std::unique_ptr<AppendedFile> file_;
};

/// A file of the same name in `.hosts`, beside the log's folder, names the first host that wrote
/// it.
std::string own_path(std::filesystem::path path) {
  const std::filesystem::path marks = path.parent_path().parent_path() / ".hosts";
  for (const auto& folder : {path.parent_path(), marks}) make_folder(folder);
  const std::string mark = marks / path.filename();
  const std::string& host = host_identity();
  if (const Descriptor made(::open(mark.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666));
      made)
    write_all(made, host + "\n", mark);
  if (read_file(mark) == host + "\n") return path;
  return path.replace_extension(host.substr(0, 8) + path.extension().string());
}

/// Its second sink holds the files, and may gain one while other threads write.
spdlog::logger make_logger(const std::string& name, const char* pattern) {
  spdlog::logger made(name, {std::make_shared<spdlog::sinks::stderr_sink_mt>(),
                             std::make_shared<spdlog::sinks::dist_sink_mt>()});
  made.set_pattern(pattern);
  made.set_error_handler([](const std::string& /*a full disk, which raises its own alarm*/) {});
  made.flush_on(spdlog::level::info);
  return made;
}

spdlog::logger& logger() {
  static spdlog::logger instance = make_logger("easgd", "%v");
  return instance;
}

}  // namespace

void identify(const std::string& name, bool quiet) {
  logger() = make_logger(name, quiet ? "%n: %v" : kTimedPattern);
  if (quiet) logger().sinks().front()->set_level(spdlog::level::warn);
}

void copy_to(const std::string& path) {
  try {
    auto file = std::make_shared<WholeLines>(is_url(path) ? path : own_path(path));
    file->set_pattern(kTimedPattern);
    static_cast<spdlog::sinks::dist_sink_mt&>(*logger().sinks().back()).add_sink(file);
  } catch (const Error& failure) {
    warning(std::string("logging to standard error only: ") + failure.what());
  }
}

void info(const std::string& message) { logger().log(spdlog::level::info, message); }
void warning(const std::string& message) {
  logger().log(spdlog::level::warn, "warning: " + message);
}
void warning_once(const std::string& message) {
  static std::mutex mutex;
  static std::set<std::string> said;
  const std::lock_guard lock(mutex);
  if (said.insert(message).second) warning(message);
}
void error(const std::string& message) { logger().log(spdlog::level::err, "error: " + message); }

}  // namespace easgd::log
