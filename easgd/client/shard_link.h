#pragma once

#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "easgd/base/time.h"
#include "easgd/client/transfer.h"
#include "easgd/variables/layout.h"

namespace easgd {

struct LinkOptions {
  protocol::Sender sender;
  std::uint32_t trainers = 1;
  std::string device;
  std::uint64_t settings_hash = 0;  ///< Of whatever else all clients must agree on.
  Duration timeout = std::chrono::seconds(300);
  /// Small enough to stay in a core's cache from the socket to the arithmetic and back.
  std::size_t chunk_bytes = std::size_t{512} << 10U;
};

/// What a link wants done.
struct LinkEffects {
  std::vector<protocol::Message> messages;
  bool reconnect = false;
};

/// A client's side of the protocol with one shard. It has no socket, thread or clock.
///
/// A request counts as lost when the answer to a later heartbeat overtakes it. No timer is
/// involved, so a slow link is never flooded with repeats.
class ShardLink {
 public:
  /// `name` stands for the shard in errors. The layout must outlive the link.
  ShardLink(LinkOptions options, const Layout& layout, std::size_t shard, std::string name,
            Instant now);

  /// Sets what heartbeats say from now on.
  void announce(const protocol::Presence& presence, const std::string& reason, Instant now);
  /// The link must be idle, and have announced the generation.
  void start(const Transfer& transfer);
  void receive(protocol::Message message, Instant now);
  /// Call it after any of the above, and at `next_deadline`.
  void tick(Instant now, LinkEffects& out);
  Instant next_deadline() const { return next_heartbeat_; }
  void shorten_timeout(Duration timeout);

  bool busy() const { return transfer_.has_value(); }
  /// Whether the shard has heard the last change of generation, activity or orders.
  bool confirmed() const { return status_.nonce > announced_after_; }
  const protocol::Status& status() const { return status_; }
  /// Once set, the link has dropped its transfer and only sends heartbeats.
  const std::optional<Error>& failure() const { return failure_; }
  const std::string& name() const { return name_; }
  Duration silence(Instant now) const { return now - heard_at_; }
  Duration round_trip() const { return round_trip_; }
  /// Payload bytes of exchanges, both ways, repeats included.
  std::uint64_t wire_bytes() const { return wire_bytes_; }

 private:
  /// Part of one piece, and the state of its request.
  struct Chunk {
    std::size_t piece = 0;
    std::size_t first = 0;   ///< Within the piece.
    std::size_t offset = 0;  ///< Within the shard.
    std::size_t count = 0;
    std::uint64_t sent_after = 0;  ///< The last heartbeat's nonce when it was sent.
    bool answered = false;
  };

  void on_status(protocol::Status status, Instant now);
  void on_reply(const protocol::Reply& reply);
  void fail(const std::string& message, ExitCode code);
  std::size_t window_limit_bytes() const;
  void send_requests(LinkEffects& out);
  protocol::Request request(std::size_t index);
  void send_heartbeat(Instant now, LinkEffects& out);
  bool starved() const;

  LinkOptions options_;
  const Layout* layout_;
  std::string name_;
  protocol::Heartbeat heartbeat_;
  protocol::Status status_;
  std::optional<Error> failure_;
  std::uint64_t announced_after_ = 0;
  std::uint64_t joined_after_ = 0;
  std::uint64_t epoch_ = 0;  ///< Of the shard whose generation was joined.

  Instant heard_at_;
  Instant next_heartbeat_;
  Duration interval_{};
  Duration round_trip_{};
  Duration least_round_trip_ = std::chrono::seconds(1);
  Instant reconnected_at_;
  Duration reconnect_after_ = std::chrono::seconds(20);

  std::optional<Transfer> transfer_;
  Chunk next_;                ///< The start of what has not been sent.
  std::deque<Chunk> window_;  ///< From the first unanswered request, whose number is `acked`.
  std::size_t window_bytes_ = 0;
  std::uint64_t wire_bytes_ = 0;
};

}  // namespace easgd
