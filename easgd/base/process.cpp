#include "easgd/base/process.h"

#include <malloc.h>
#include <sched.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <csignal>
#include <fstream>
#include <random>

#include "easgd/base/log.h"

namespace easgd {
namespace {

std::atomic<int> stop_signal{0};

void on_stop_signal(int number) {
  if (number == SIGINT && stop_signal == SIGINT) ::_exit(static_cast<int>(ExitCode::kInterrupted));
  if (stop_signal != SIGINT) stop_signal = number;
}

struct Sharing {
  std::atomic<int> users{0};
  pid_t owner = 0;
  std::array<struct sigaction, 2> theirs{};
  std::atomic<int> holds{0};
  std::atomic<int> held_signal{0};

  struct sigaction& their(int number) {
    return theirs.at(number == SIGINT ? 0 : 1);
  }
} sharing;

void call_their_handler(int number) {
  const struct sigaction& action = sharing.their(number);
  if ((action.sa_flags & SA_SIGINFO) == 0 && action.sa_handler != SIG_DFL)
    action.sa_handler(number);
}

void on_shared_signal(int number) {
  if (::getpid() != sharing.owner) {  // A forked child has no job to stop.
    ::sigaction(number, &sharing.their(number), nullptr);
    ::raise(number);
    return;
  }
  on_stop_signal(number);
  if (sharing.holds == 0) return call_their_handler(number);
  if (sharing.held_signal != SIGINT) sharing.held_signal = number;
}

}  // namespace

SharedStopSignals::SharedStopSignals() {
  if (sharing.users++ > 0) return;
  sharing.owner = ::getpid();
  for (const int number : {SIGINT, SIGTERM}) {
    ::sigaction(number, nullptr, &sharing.their(number));
    if (sharing.their(number).sa_handler == SIG_IGN) continue;
    struct sigaction ours {};
    ours.sa_handler = on_shared_signal;
    ::sigaction(number, &ours, nullptr);
  }
}

SharedStopSignals::~SharedStopSignals() {
  if (--sharing.users > 0) return;
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction now {};
    ::sigaction(number, nullptr, &now);
    if (now.sa_handler == on_shared_signal) ::sigaction(number, &sharing.their(number), nullptr);
  }
  stop_signal = 0;
}

SharedStopSignals::Hold::Hold() { ++sharing.holds; }

SharedStopSignals::Hold::~Hold() {
  if (--sharing.holds > 0) return;
  if (const int number = sharing.held_signal.exchange(0)) call_their_handler(number);
}

int run_program(const std::function<ExitCode()>& body) {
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

void catch_stop_signals() {
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    struct sigaction action {};
    ::sigaction(number, nullptr, &action);
    if (number == SIGHUP && action.sa_handler == SIG_IGN) continue;  // Under nohup.
    action.sa_handler = on_stop_signal;
    action.sa_flags = SA_RESTART;
    ::sigaction(number, &action, nullptr);
  }
  // A reader of the log that went away must not cost the last checkpoint.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // A quota is then a failed write, as a full disk is.
}

bool stop_requested() { return stop_signal != 0; }

ExitCode stop_exit_code() {
  return stop_signal == SIGINT ? ExitCode::kInterrupted : ExitCode::kTerminated;
}

bool stop_is_for_the_job() { return stop_signal == SIGINT; }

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

int usable_cores() {
  cpu_set_t allowed;
  std::int64_t cores = ::sched_getaffinity(0, sizeof allowed, &allowed) == 0
                           ? CPU_COUNT(&allowed)
                           : ::sysconf(_SC_NPROCESSORS_ONLN);
  std::int64_t quota = 0;
  std::int64_t period = 0;
  if (!(std::ifstream("/sys/fs/cgroup/cpu.max") >> quota >> period)) {
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_quota_us") >> quota;
    std::ifstream("/sys/fs/cgroup/cpu/cpu.cfs_period_us") >> period;
  }
  if (quota > 0 && period > 0) cores = std::min(cores, quota / period);
  return static_cast<int>(std::max<std::int64_t>(cores, 1));
}

std::uint64_t physical_memory_bytes() {
  const std::uint64_t machine = ::sysconf(_SC_PHYS_PAGES) * ::sysconf(_SC_PAGESIZE);
  std::uint64_t container = 0;
  return std::ifstream("/sys/fs/cgroup/memory.max") >> container ? std::min(machine, container)
                                                                 : machine;
}

std::uint64_t peak_resident_bytes() {
  // getrusage would count the parent's memory from before exec.
  std::ifstream status("/proc/self/status");
  for (std::string line; std::getline(status, line);) {
    if (line.starts_with("VmHWM:")) return 1024 * std::strtoull(&line[6], nullptr, 10);
  }
  return 0;
}

std::uint64_t fresh_id() {
  std::random_device entropy;
  return (std::uint64_t{entropy()} << 32U) | entropy() | 1U;
}

}  // namespace easgd
