#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "easgd/error.h"

namespace easgd {

/// Runs a program's body, and turns what it throws into one logged message and an exit code.
int run_program(const std::function<ExitCode()>& body);

/// From now on SIGINT, SIGTERM and SIGHUP only ask for a stop. A second SIGINT exits at once.
void catch_stop_signals();

/// Like `catch_stop_signals`, in another language's process, while any of these lives. That
/// process's own handlers are still called, and are put back afterwards. One thread uses them.
class SharedStopSignals {
 public:
  SharedStopSignals();
  SharedStopSignals(const SharedStopSignals&) = delete;
  SharedStopSignals& operator=(const SharedStopSignals&) = delete;
  ~SharedStopSignals();

  /// While one lives, those handlers' calls are put off.
  struct Hold {
    Hold();
    Hold(const Hold&) = delete;
    Hold& operator=(const Hold&) = delete;
    ~Hold();
  };
};

bool stop_requested();
/// 130 after SIGINT, otherwise 143.
ExitCode stop_exit_code();

/// Ctrl-C means the whole job, while a scheduler's SIGTERM may mean this process alone.
bool stop_is_for_the_job();

/// Allows a descriptor for every peer, and makes malloc keep freed message buffers, which would
/// otherwise be mapped and faulted in anew for every chunk.
void prepare_for_traffic();

std::optional<std::string> environment(const char* name);
/// Cores that this process may use, after its affinity and its container's quota.
int usable_cores();
/// The machine's, or its container's limit.
std::uint64_t physical_memory_bytes();
/// The most memory that this process has had resident.
std::uint64_t peak_resident_bytes();
/// Not zero, and different for each call and process.
std::uint64_t fresh_id();

}  // namespace easgd
