#pragma once

#include <chrono>
#include <ctime>

namespace easgd {

using Clock = std::chrono::steady_clock;
using Instant = Clock::time_point;
using Duration = Clock::duration;

/// A loop that should turn every second and took this long was suspended, and must not blame its
/// peers for the silence.
inline constexpr Duration kSuspension = std::chrono::seconds(3);

inline double to_seconds(Duration duration) {
  return std::chrono::duration<double>(duration).count();
}

inline Duration from_seconds(double seconds) {
  return std::chrono::duration_cast<Duration>(std::chrono::duration<double>(seconds));
}

/// What a thread has taken; by default the calling one.
inline Duration processor_time(clockid_t thread = CLOCK_THREAD_CPUTIME_ID) {
  timespec time{};
  ::clock_gettime(thread, &time);
  return std::chrono::seconds(time.tv_sec) + std::chrono::nanoseconds(time.tv_nsec);
}

/// Seconds since 1970, for files.
inline double wall_seconds() {
  return std::chrono::duration<double>(std::chrono::system_clock::now().time_since_epoch()).count();
}

}  // namespace easgd
