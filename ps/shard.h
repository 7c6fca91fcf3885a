#pragma once

#include <optional>
#include <string>
#include <vector>

#include "ps/bootstrap.h"
#include "ps/budget.h"
#include "ps/center.h"
#include "ps/clocked_rounds.h"
#include "ps/door.h"
#include "ps/frozen_part.h"
#include "ps/outlier_judge.h"
#include "ps/rounds.h"

namespace easgd::ps {

struct ShardOptions {
  std::uint32_t index = 0;
  std::uint32_t count = 1;  ///< 0 if only the clients know.
  std::uint64_t shard_incarnation = 1;
  Duration timeout = std::chrono::seconds(300);
  /// How long to stay after the end for tasks that have not started yet.
  Duration linger{};
  Duration lease = protocol::kLease;
  std::uint64_t max_center_bytes = std::uint64_t{1} << 40U;
  /// For unacknowledged requests and their replies, divided among the clients as credit.
  std::size_t buffer_bytes = std::size_t{40} << 20U;
  std::size_t max_credit_bytes = std::size_t{4} << 20U;
  std::size_t max_chunk_bytes = protocol::kUsualChunkBytes;
  std::string job_name;  ///< If it is set, clients must have the same.
  Door::Options door;
};

/// What a shard wants done.
struct ShardEffects {
  std::vector<std::pair<Route, protocol::Message>> messages;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
};

/// One server's side of the protocol. It has no socket, thread or clock, and it learns the size of
/// its center from its clients. Nothing that a peer sends makes it throw, short of using up memory.
class Shard {
 public:
  struct End {
    protocol::Outcome outcome;
    std::string reason;
  };

  Shard(const ShardOptions& options, Instant now);

  void receive(protocol::Message message, const Route& from, Instant now, ShardEffects& out);
  /// Asks for a checkpoint, and to end. The job goes on unless the chief decides otherwise.
  void interrupt(Instant now);
  /// Call it after the process was suspended, which is not its peers' silence.
  void wake(Instant now, Duration suspension);
  /// The connection has closed, so its client has most likely died.
  void disconnect(const Route& route);
  /// Call it several times a second, after `disconnect`, and at `next_deadline`.
  void tick(Instant now, ShardEffects& out);
  Instant next_deadline() const { return clocked_rounds_.next_deadline(); }
  /// Set once the process should exit.
  std::optional<End> end(Instant now) const;
  /// Whom the shard waits for, if anyone.
  std::string awaited(Instant now) const;

  std::uint64_t generation() const { return generation_; }
  protocol::Phase phase() const { return directive_.phase; }
  bool is_filled() const { return bootstrap_.is_done(); }
  /// Whether the chief is away, so that the run directory may know more of the job than this.
  bool is_unled(Instant now) const { return !chief_.is_present(now); }
  const Center& center() const { return center_; }
  const protocol::ShardLoad& load() const { return load_; }
  /// In requests and replies that are not acknowledged.
  std::size_t held_bytes() const;

 private:
  /// An exchange that may be an outlier, and waits for other trainers' to be compared with.
  struct Suspect {
    Pending pending;
    OutlierJudge::Update update;
    Instant since;
    std::optional<double> center_size;
  };

  // In shard_requests.cpp.
  void on_request(protocol::Request request, const Route& from, Instant now, ShardEffects& out);
  void object(Pending& pending, protocol::Objection objection, const std::string& why,
              ShardEffects& out);
  double excess_of(Suspect& suspect) const;
  void try_suspects(Instant now, ShardEffects& out);
  void pass_on(Pending pending, Instant now, ShardEffects& out);
  void serve(std::span<Pending> group, bool late, ShardEffects& out);
  void serve_clocked(std::span<Pending> group, bool late, ShardEffects& out);
  void send(const Pending& pending, protocol::Reply reply, ShardEffects& out);
  void review(Instant now, ShardEffects& out);
  std::size_t chunk_bytes() const;
  std::size_t credit_bytes() const;

  protocol::Message on_heartbeat(const protocol::Heartbeat& heartbeat, const Route& from,
                                 Instant now, ShardEffects& out);
  protocol::Status on_follower(const protocol::Heartbeat& heartbeat, Instant now);
  /// What a process needs in order to move its chunks.
  void add_terms(const protocol::Heartbeat& heartbeat, ClientSession& sender, Instant now,
                 protocol::Status& answer);
  std::optional<std::string> open(const protocol::Heartbeat& heartbeat, Instant now);
  void follow(const protocol::Heartbeat& heartbeat, ClientSession& sender, Instant now);
  void coordinate(const protocol::Heartbeat& heartbeat, ClientSession& sender, Instant now);
  void advance(protocol::Phase phase, protocol::Outcome outcome, const std::string& reason,
               Instant now);
  protocol::Status status(Instant now) const;
  std::vector<protocol::TrainerRecord> trainers(Instant now) const;
  /// Calls visit(session) on every client's.
  template <class Visit>
  void each_session(const Visit& visit);
  std::uint32_t missing(const Membership::Tally& tally) const;
  std::uint32_t evaluators_present(Instant now) const;
  ClientSession* session(std::uint32_t id);

  ShardOptions options_;
  Instant heard_at_;
  std::optional<Instant> interrupted_at_;
  std::uint64_t checkpoints_at_interrupt_ = 0;
  ClientSession chief_;
  std::map<std::uint32_t, ClientSession> evaluators_;
  protocol::ShardLoad load_;
  Door door_;

  // The present generation.
  std::uint64_t generation_ = 0;
  protocol::JobShape shape_;
  protocol::JobDirective directive_;
  std::string reason_;
  std::string alarm_;
  std::string advisory_settings_;  ///< The chief's.
  Instant advanced_at_;
  Instant worked_at_;  ///< When a trainer was last seen working.
  bool restarted_ = false;
  bool wants_restore_ = false;
  std::uint64_t job_step_ = 0;  ///< The furthest that any client has seen the run get.
  std::uint64_t copy_step_ = 0;
  Instant filled_at_;
  // As last counted.
  std::uint32_t trainers_present_ = 0;
  std::uint32_t trainers_working_ = 0;
  std::uint32_t followers_ = 0;
  double periods_ = 0;  ///< Rises by one as every trainer makes an exchange.
  Center center_;
  Membership membership_;
  Bootstrap bootstrap_;
  FrozenPart frozen_;
  Rounds rounds_;
  ClockedRounds clocked_rounds_;
  Budget budget_;
  OutlierJudge judge_;
  std::vector<Suspect> suspects_;
};

}  // namespace easgd::ps
