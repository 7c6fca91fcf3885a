#include "ps/server.h"

#include <fmt/core.h>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/transport/sockets.h"

namespace easgd::ps {
namespace {

using namespace std::chrono_literals;
using protocol::Outcome;
using protocol::Phase;

constexpr Duration kCheckInterval = 50ms;

/// Says in the log whom the shard waits for, once that has lasted a while.
class WaitNotice {
 public:
  void update(const std::string& awaited, Instant now) {
    if (awaited.empty()) due_ = now + 5s;
    if (now < due_) return;
    log::info("waiting for " + awaited);
    due_ = now + 15s;
  }

 private:
  Instant due_ = Clock::now() + 5s;
};

ExitCode report(const Shard::End& end, const Shard& shard) {
  log::info(fmt::format("served {} requests; peak memory {}", shard.center().load().requests,
                        format_bytes(static_cast<double>(peak_resident_bytes()))));
  if (end.outcome == Outcome::kInterrupted) {
    log::info("the job was interrupted");
    return stop_exit_code();
  }
  if (end.outcome != Outcome::kFinished) throw Error(end.reason, protocol::exit_code(end.outcome));
  log::info("the job has finished");
  return ExitCode::kFinished;
}

}  // namespace

ExitCode serve(ShardOptions options, Descriptor socket) {
  keep_freed_pages();
  options.epoch = fresh_id();
  options.max_center_bytes = physical_memory_bytes();
  Shard shard(options, Clock::now());
  Listener listener(std::move(socket));
  std::string last_refusal;
  const Listener::Handler answer = [&](protocol::Message message) {
    const Phase before = shard.phase();
    auto reply = shard.receive(std::move(message), Clock::now());
    if (before < Phase::kTraining && shard.phase() >= Phase::kTraining) {
      const auto bytes = static_cast<double>(shard.center().values().size_bytes());
      log::info(fmt::format("holding {} of the center", format_bytes(bytes)));
    }
    if (!reply) return reply;
    if (auto* status = std::get_if<protocol::Status>(&*reply);
        status != nullptr && shard.phase() >= Phase::kDraining) {
      status->load.peak_resident_bytes = peak_resident_bytes();
    }
    if (const auto* refusal = std::get_if<protocol::Refusal>(&*reply);
        refusal != nullptr && std::exchange(last_refusal, refusal->reason) != refusal->reason) {
      log::warning("refused a task: " + refusal->reason);
    }
    return reply;
  };

  WaitNotice notice;
  for (Instant next_check;;) {
    listener.serve(kCheckInterval, answer);
    const Instant now = Clock::now();
    if (now < next_check) continue;
    if (now - next_check > kSuspension) shard.wake(now);
    next_check = now + kCheckInterval;
    if (stop_requested()) shard.interrupt();
    if (const auto end = shard.end(now)) return report(*end, shard);
    notice.update(shard.awaited(now), now);
  }
}

}  // namespace easgd::ps
