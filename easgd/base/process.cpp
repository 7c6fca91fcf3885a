#include "easgd/base/process.h"

#include <malloc.h>
#include <sys/resource.h>

#include <algorithm>
#include <fstream>
#include <random>

#include "easgd/base/appended_file.h"
#include "easgd/base/log.h"

namespace easgd {

int run_program(const std::function<ExitCode()>& body) {
  const std::shared_ptr<void> at_exit(nullptr, [](void* /*unused*/) { AppendedFile::flush_all(); });
  try {
    return static_cast<int>(body());
  } catch (const Error& failure) {
    log::error(failure.what());
    return static_cast<int>(failure.code());
  } catch (const std::bad_alloc&) {
    log::error("out of memory; `easgd plan` shows what each process needs");
  } catch (const std::exception& failure) {
    log::error(failure.what());
  }
  return static_cast<int>(ExitCode::kFailed);
}

void prepare_for_traffic() {
  rlimit files{};
  if (::getrlimit(RLIMIT_NOFILE, &files) == 0) {
    files.rlim_cur = std::max(files.rlim_cur, std::min<rlim_t>(files.rlim_max, 65536));
    ::setrlimit(RLIMIT_NOFILE, &files);
  }
#if defined(__GLIBC__)
  ::mallopt(M_MMAP_THRESHOLD, 4 << 20);
  ::mallopt(M_TRIM_THRESHOLD, 32 << 20);
#endif
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value != nullptr ? std::optional<std::string>(value) : std::nullopt;
}

std::uint64_t peak_resident_bytes() {
  // getrusage would count the parent's memory from before exec.
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return 1024 * std::strtoull(&line[6], nullptr, 10);
  }
  return 0;
}

const std::string& host_identity() {
  static const auto* const identity = [] {
    auto* line = new std::string;
    std::getline(std::ifstream("/proc/sys/kernel/random/boot_id"), *line);
    if (line->empty()) *line = std::to_string(fresh_id());
    return line;
  }();
  return *identity;
}

std::uint64_t fresh_id() {
  std::random_device entropy;
  return (std::uint64_t{entropy()} << 32U) | entropy() | 1U;
}

}  // namespace easgd
