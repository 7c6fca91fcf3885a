#pragma once

#include <sched.h>
#include <sys/types.h>

#include <atomic>

#include "easgd/base/time.h"

namespace easgd {

/// Keeps the thread that does a chunk's arithmetic on one core with ZeroMQ's I/O thread while a
/// long transfer lasts.
///
/// An exchange within one host involves four threads. With fewer cores than that they must share
/// anyway, and left to the scheduler every chunk crosses between caches, which costs about a
/// quarter of the speed. Elsewhere this does nothing.
class CoreSharing {
 public:
  /// Servers take the last core and clients the first, so that the two ends never collide.
  enum class End { kServer, kClient };

  CoreSharing(End end, bool peers_on_this_host);

  /// Call it from ZeroMQ's I/O thread, which has no other way of being named.
  void note_io_thread();
  /// Call these two from the thread that handles messages; `tick` lets go after a pause.
  void note_payload(std::size_t bytes);
  void tick();
  /// The processor time of that thread, once it has been noted.
  Duration io_time() const;

 private:
  void confine(const cpu_set_t& cores) const;

  bool enabled_ = false;
  cpu_set_t allowed_{};
  cpu_set_t chosen_{};
  std::atomic<pid_t> io_thread_{0};
  std::atomic<clockid_t> io_clock_{0};
  pid_t confined_io_thread_ = 0;
  std::size_t burst_bytes_ = 0;
  Instant last_payload_at_;
};

}  // namespace easgd
