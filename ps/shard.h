#pragma once

#include <optional>
#include <string>

#include "easgd/base/time.h"
#include "easgd/protocol/messages.h"
#include "ps/center.h"
#include "ps/roster.h"

namespace easgd::ps {

struct ShardOptions {
  std::uint32_t index = 0;
  std::uint32_t count = 1;
  std::uint64_t epoch = 1;
  Duration timeout = std::chrono::seconds(300);
  /// How long to stay after the end for trainers that have not started yet.
  Duration linger{};
  std::uint64_t max_center_bytes = std::uint64_t{1} << 40U;
  /// For unacknowledged requests and their replies, divided among the clients as credit.
  std::size_t buffer_bytes = std::size_t{40} << 20U;
  std::size_t max_credit_bytes = std::size_t{4} << 20U;
};

/// One server's side of the protocol. It has no socket, thread or clock, and it learns the size of
/// its center from the chief. Nothing that a peer sends makes it throw.
class Shard {
 public:
  struct End {
    protocol::Outcome outcome;
    std::string reason;
  };

  Shard(const ShardOptions& options, Instant now) : options_(options), heard_at_(now) {}

  /// The answer to the message's sender, if any.
  std::optional<protocol::Message> receive(protocol::Message message, Instant now);
  /// Asks the job to save and end.
  void interrupt();
  /// Call it after the process was suspended, which is not its peers' silence.
  void wake(Instant now) { heard_at_ = now; }
  /// Set once the process should exit.
  std::optional<End> end(Instant now) const;
  /// Whom the shard waits for, if anyone.
  std::string awaited(Instant now) const;

  protocol::Phase phase() const { return state_.phase; }
  const Center& center() const { return center_; }
  /// In replies kept for repeats.
  std::size_t held_bytes() const { return roster_.held_bytes() + chief_.replies.bytes(); }

 private:
  protocol::Message on_heartbeat(const protocol::Heartbeat& heartbeat, Instant now);
  std::optional<protocol::Message> on_request(protocol::Request request, Instant now);
  std::optional<std::string> mismatch(const protocol::Heartbeat& heartbeat) const;
  std::optional<std::string> obey(const protocol::Heartbeat& heartbeat, Instant now);
  void coordinate(Seat& seat, const Roster::Tally& tally, Instant now);
  void advance(protocol::Phase phase, protocol::Outcome outcome, const std::string& reason);
  Seat* seat(std::uint32_t rank);
  std::size_t credit_bytes() const;

  ShardOptions options_;
  Instant heard_at_;
  bool interrupted_ = false;
  Seat chief_;

  // The present generation.
  std::uint64_t generation_ = 0;
  protocol::JobShape shape_;
  protocol::Orders state_;
  std::string reason_;
  Center center_;
  Roster roster_;
  Instant ordered_at_;  ///< When the chief last moved the phase on.
  std::optional<Instant> first_step_at_;
  Instant last_step_at_;
  std::uint64_t steps_ = 0;
};

}  // namespace easgd::ps
