#pragma once

#include <array>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "easgd/base/time.h"
#include "easgd/sync/transfer.h"

namespace easgd {

struct LinkOptions {
  protocol::Sender sender;
  std::uint32_t trainers = 1;
  std::string device;
  /// Lines of `what=value`: all but the layout that clients must agree on.
  std::string required_settings;
  Duration timeout = std::chrono::seconds(300);
  Duration lease = protocol::kLease;
  std::string advisory_settings;  ///< Likewise, where a difference is only worth a warning.
  /// Between heartbeats to shard 0, which keeps the job's totals.
  Duration report_interval = std::chrono::milliseconds(250);
};

/// How many transfers a client may have under way, each on a channel of its own.
inline constexpr std::size_t kChannels = 3;

struct TransferResult {
  bool whole = true;                                           ///< No part was left out.
  bool served = false;                                         ///< Some part was not.
  protocol::Objection objection = protocol::Objection::kNone;  ///< The gravest to any part.
  bool dropped = false;  ///< Some part took the center without moving it.
  /// An exchange has met a restarted shard that this replica did not refill.
  bool is_unacquainted = false;
  bool is_late = false;       ///< Some part has moved the center after its round was closed.
  bool saw_no_round = false;  ///< And none had closed since the last exchange.
  std::optional<protocol::RoundTiming> timing;  ///< Of the first part that has one.

  bool refused() const { return objection != protocol::Objection::kNone; }
  /// Adds that of another part of the transfer.
  TransferResult& operator+=(const TransferResult& other);
};

/// What a link wants done.
struct LinkEffects {
  std::vector<protocol::Message> messages;
  bool reconnect = false;  ///< Before sending them,
  bool look_up = false;    ///< and find the server's name again first.
};

/// A client's side of the protocol with one shard. It has no socket, thread or clock, and
/// does not look into the chunks that it moves. Transfers take turns in its window.
///
/// A request counts as lost when the answer to a later heartbeat overtakes it. No timer is
/// involved, so a slow link is never flooded with repeats. A transfer leaves out a shard that is
/// down or cannot serve it, so that nobody waits for one.
///
/// While tensors hold its heartbeats up, it sends an express one beside each.
class ShardLink {
 public:
  /// `name` stands for the shard in errors. The layout must outlive the link.
  ShardLink(LinkOptions options, const Layout& layout, std::size_t shard, std::string name,
            Instant now);

  /// Sets what heartbeats say from now on. An urgent one, and any change that others wait for,
  /// goes at once.
  void announce(const protocol::ClientState& state, const std::string& reason, Instant now,
                bool urgent = false);
  /// Likewise, for shard 0.
  void report(const protocol::Holdings& holdings) { heartbeat_.holdings = holdings; }
  /// Tells shard 0 the least that the generation's totals have been.
  void recall(const protocol::Work& recalled) {
    heartbeat_.recalled += recalled.beyond(heartbeat_.recalled);
  }
  /// The channel must be idle, and the link must have announced the generation.
  void start(std::size_t channel, const sync::Transfer& transfer);
  void receive(protocol::Message message, Instant now);
  /// Gives up the transfers under way.
  void abandon();
  /// The transport has no connection.
  void disconnect() { down_ = true; }
  /// Call it after any of the above, and at `next_deadline`. `lent` says that the transport may
  /// still read a payload that an earlier request has borrowed.
  void tick(Instant now, bool lent, LinkEffects& out);
  Instant next_deadline() const { return next_heartbeat_; }
  /// From now on, this much further silence is a failure.
  void shorten_timeout(Duration timeout, Instant now);

  bool busy(std::size_t channel) const { return channels_.at(channel).chunker.has_value(); }
  /// A transfer waits only for the transport to let go of its memory.
  bool is_ending() const;
  TransferResult result(std::size_t channel) const { return channels_.at(channel).result; }
  /// Not connected, or silent for a lease, and not heard from since.
  bool is_down() const { return down_; }
  /// Whether the shard has heard the last announcement that went at once.
  bool confirmed() const { return status_.nonce > announced_after_; }
  /// Whether the shard has gone on to another generation than the one that was joined.
  bool is_superseded() const;
  bool wants_weights() const {
    return !down_ && status_.wants_weights && status_.nonce > seeded_after_;
  }
  bool wants_frozen() const {
    return !down_ && status_.wants_frozen && status_.nonce > seeded_after_;
  }
  /// The shard is new, and is ready for the rows and the state that this client knows.
  bool wants_restore() const;
  const protocol::Status& status() const { return status_; }
  /// The trainers, as shard 0 last told the chief.
  const std::vector<protocol::TrainerRecord>& trainers() const { return trainers_; }
  /// Shard 0's last, of the generation that was joined. It may be null.
  const std::shared_ptr<const protocol::Ledger>& ledger() const { return ledger_; }
  /// What is known of a stranger that answers in the shard's place, if one does.
  const std::string& stranger() const { return stranger_; }
  /// Once set, the link only sends heartbeats.
  const std::optional<Error>& failure() const { return failure_; }
  const std::string& name() const { return name_; }
  Duration silence(Instant now) const { return now - heard_at_; }
  Duration round_trip() const { return round_trip_; }
  /// Payload bytes of exchanges, both ways, repeats included.
  std::uint64_t exchange_bytes() const { return exchange_bytes_; }

 private:
  struct Channel {
    std::optional<sync::Chunker> chunker;
    std::uint64_t shard_incarnation = 0;  ///< That the transfer began with.
    std::size_t unanswered = 0;
    bool has_lent = false;
    bool giving_up = false;
    TransferResult result;

    bool is_ending() const {
      return chunker && (giving_up || (unanswered == 0 && chunker->is_exhausted()));
    }
  };

  /// A request in the window.
  struct Flight {
    protocol::Request request;
    std::optional<std::size_t> channel;  ///< Unset once it needs no reply.
    sync::Chunker::Chunk chunk;
    std::uint64_t sent_after = 0;  ///< The last heartbeat's nonce when it was sent.
  };

  void on_status(protocol::Status status, Instant now);
  /// Whether it comes from another job's server, at the address where this job's has been.
  bool is_from_a_stranger(const protocol::Message& message) const;
  void watch(Instant now, LinkEffects& out);
  void on_reply(const protocol::Reply& reply);
  void slide_window();
  void send_requests(LinkEffects& out);
  void post(Flight& flight, LinkEffects& out);
  void end_transfer(std::size_t index);
  bool can_serve(const Channel& channel) const;
  bool is_busy() const;
  bool is_seeding() const;
  std::size_t window_bytes() const;
  void send_heartbeat(Instant now, LinkEffects& out);
  bool is_backed_up(Instant now) const;
  bool starved() const;

  LinkOptions options_;
  const Layout* layout_;
  std::string name_;
  protocol::Heartbeat heartbeat_;
  protocol::Status status_;
  std::optional<Error> failure_;
  // The nonce of the last heartbeat before each of these.
  std::uint64_t announced_after_ = 0;
  std::uint64_t joined_after_ = 0;
  std::uint64_t seeded_after_ = 0;  ///< Or lent.
  std::uint64_t recalled_after_ = 0;
  // Of the last status that was not express, and so has come after the replies before it.
  std::uint64_t ordered_nonce_ = 0;
  std::vector<std::uint64_t> held_;
  // Of the heartbeats that are not express.
  std::uint64_t last_ordered_nonce_ = 0;
  std::optional<Instant> unanswered_since_;
  Instant heard_in_order_at_;

  /// The shard's incarnation that the copy of the center is from; 0 after a missed exchange.
  std::uint64_t copied_from_ = 0;
  std::uint64_t acquainted_with_ =
      0;  ///< The incarnation that it last seeded, pulled or exchanged with.
  bool owes_restore_ = false;
  std::pair<std::uint64_t, std::uint64_t> restored_;  ///< The incarnation and the generation.
  bool down_ = false;
  Duration patience_;  ///< Of silence, before the shard counts as down.
  Instant heard_at_;
  Instant ticked_at_;
  Instant timed_from_;  ///< Silence before this does not count towards the timeout.
  Instant reconnected_at_;
  Instant next_heartbeat_;
  Duration interval_{};
  Duration round_trip_{};
  Duration least_round_trip_ = std::chrono::seconds(1);

  std::vector<protocol::TrainerRecord> trainers_;
  Instant next_trainers_;
  std::shared_ptr<const protocol::Ledger> ledger_;
  Instant next_ledger_;
  bool was_admitted_ = false;
  std::string stranger_;

  std::array<Channel, kChannels> channels_;
  std::size_t next_channel_ = 0;
  std::deque<Flight> window_;  ///< From the first request that still needs its reply.
  std::size_t bytes_in_window_ = 0;
  std::uint64_t last_round_ = 0;  ///< That was started.
  Duration longest_gap_{};        ///< Between messages, since the link was idle.
  std::uint64_t exchange_bytes_ = 0;
};

}  // namespace easgd
