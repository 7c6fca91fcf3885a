#include "easgd/base/log.h"

#include <spdlog/logger.h>
#include <spdlog/sinks/basic_file_sink.h>
#include <spdlog/sinks/dist_sink.h>
#include <spdlog/sinks/stdout_sinks.h>

namespace easgd::log {
namespace {

constexpr const char* kTimedPattern = "%Y-%m-%d %H:%M:%S.%e %n: %v";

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
    auto file = std::make_shared<spdlog::sinks::basic_file_sink_mt>(path);
    file->set_pattern(kTimedPattern);
    static_cast<spdlog::sinks::dist_sink_mt&>(*logger().sinks().back()).add_sink(file);
  } catch (const spdlog::spdlog_ex& failure) {
    warning(std::string("logging to standard error only: ") + failure.what());
  }
}

void info(const std::string& message) { logger().log(spdlog::level::info, message); }
void warning(const std::string& message) {
  logger().log(spdlog::level::warn, "warning: " + message);
}
void error(const std::string& message) { logger().log(spdlog::level::err, "error: " + message); }

}  // namespace easgd::log
