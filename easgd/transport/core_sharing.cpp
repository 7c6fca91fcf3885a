#include "easgd/transport/core_sharing.h"

#include <pthread.h>
#include <unistd.h>

namespace easgd {
namespace {

constexpr std::size_t kLongBurstBytes = std::size_t{4} << 20U;
constexpr Duration kPause = std::chrono::milliseconds(3);

}  // namespace

CoreSharing::CoreSharing(End end, bool peers_on_this_host) {
  if (!peers_on_this_host || ::sched_getaffinity(0, sizeof allowed_, &allowed_) != 0) return;
  enabled_ = CPU_COUNT(&allowed_) == 2 || CPU_COUNT(&allowed_) == 3;
  for (int core = 0; core < CPU_SETSIZE; ++core) {
    if (!CPU_ISSET(core, &allowed_)) continue;
    CPU_ZERO(&chosen_);
    CPU_SET(core, &chosen_);
    if (end == End::kClient) break;
  }
}

void CoreSharing::note_io_thread() {
  io_thread_ = ::gettid();
  clockid_t clock = 0;
  if (::pthread_getcpuclockid(::pthread_self(), &clock) == 0) io_clock_ = clock;
}

Duration CoreSharing::io_time() const {
  const clockid_t clock = io_clock_;
  return clock != 0 ? processor_time(clock) : Duration{};
}

void CoreSharing::note_payload(std::size_t bytes) {
  if (!enabled_) return;
  tick();
  last_payload_at_ = Clock::now();
  burst_bytes_ += bytes;
  if (confined_io_thread_ != 0 || burst_bytes_ < kLongBurstBytes) return;
  confined_io_thread_ = io_thread_;
  confine(chosen_);
}

void CoreSharing::tick() {
  if (burst_bytes_ == 0 || Clock::now() - last_payload_at_ < kPause) return;
  confine(allowed_);
  confined_io_thread_ = 0;
  burst_bytes_ = 0;
}

void CoreSharing::confine(const cpu_set_t& cores) const {
  if (confined_io_thread_ == 0) return;
  // A refusal only costs speed.
  for (const pid_t thread : {pid_t{0}, confined_io_thread_}) {
    ::sched_setaffinity(thread, sizeof cores, &cores);
  }
}

}  // namespace easgd
