#pragma once

#include "easgd/error.h"

namespace easgd {

/// From now on SIGINT, SIGTERM and SIGHUP only ask for a stop. A second SIGINT exits at once.
void catch_stop_signals();

/// Keeps those from this thread and from any that it starts. Some of oneDNN's kernels point the
/// stack into a heap buffer while they run, and a handler's frame there would corrupt the heap.
void block_stop_signals();
/// After `block_stop_signals`, waits for one of them.
ExitCode wait_for_stop_signal();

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

}  // namespace easgd
