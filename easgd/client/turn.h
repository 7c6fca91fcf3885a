#pragma once

#include <span>

#include "easgd/client/shard_link.h"

namespace easgd {

struct TransferState {
  bool busy = false;
  TransferResult result;  ///< Of the last that is over.
  Instant ended_at;

  /// Adds that of another part of the transfer.
  void operator+=(const TransferState& other) {
    busy = busy || other.busy;
    result += other.result;
    ended_at = std::max(ended_at, other.ended_at);
  }
};

/// What a client knows of all shards together. Copying it allocates nothing, so a step may.
struct CenterView {
  std::array<TransferState, kChannels> transfers;
  bool confirmed = true;  ///< Every shard that is up has heard the last urgent announcement.
  bool reachable = true;  ///< Every shard is up.
  bool admitted = true;   ///< Every shard is up, and has granted a lease.
  bool whole = true;      ///< Every shard is up, and holds its part of the center.
  bool wants_weights = false;
  bool has_frozen = true;  ///< Every shard does.
  bool wants_frozen = false;
  bool wants_restore = false;  ///< A new shard has yet to get the rows and state that it knows.
  bool first_is_down = false;  ///< Shard 0, which deals out the budget.
  bool any_stopping = false;
  bool all_stopping = true;
  bool trainer_stopping = false;
  bool chief_present = false;
  bool superseded = false;  ///< The chief has opened another generation than this client's.

  /// The one in which training has begun; 0 if there is none, or the shards disagree.
  std::uint64_t generation = 0;
  /// From the shard that has gone furthest, or among equals has the worst outcome.
  protocol::JobDirective directive;
  /// As `Holdings` names it; 0 until every shard has been heard from.
  std::uint64_t center = 0;
  std::uint32_t working = 0;
  std::uint32_t present = 0;
  std::uint32_t evaluators = 0;
  std::uint64_t round = 0;
  std::uint32_t awaited_rank = 0;
  protocol::Work rank_work;  ///< The most that any shard knows of.
  /// The least and the most that the shards give as `copy_step`, if each has the chief.
  std::optional<std::pair<std::uint64_t, std::uint64_t>> copy_steps;

  // Shard 0's.
  std::shared_ptr<const protocol::Grant> grant;    ///< It may be null,
  std::shared_ptr<const protocol::Ledger> ledger;  ///< and so may this.
  bool budget_dealt = false;
  std::uint32_t ranks = 0;
  std::uint64_t first_incarnation = 0;
  std::uint64_t others_steps = 0;  ///< Those of all other ranks,
  std::uint64_t own_steps = 0;     ///< when this rank had done these.
  Duration round_trip{};

  // As `Work` has them.
  std::uint64_t wire_bytes = 0;
  std::uint64_t exchange_bytes = 0;

  /// The run's steps, earlier generations included.
  std::uint64_t job_step() const { return directive.earlier.steps + others_steps + own_steps; }
  /// Null unless it is about the center as it is now.
  const protocol::Ledger* current_ledger() const {
    return ledger && ledger->center == center ? ledger.get() : nullptr;
  }
  bool ending() const { return directive.phase >= protocol::Phase::kDraining; }
};

/// `joined` is the generation that the client has announced, or 0.
CenterView view_of(std::span<const ShardLink> links, std::uint64_t joined);

/// Why the job ends, if a shard knows.
std::string reason_in(std::span<const protocol::Status> statuses);

/// What a worker or a chief wants done.
struct ClientEffects {
  std::optional<protocol::ClientState> announcement;
  bool is_urgent = false;   ///< Otherwise it goes with the next regular heartbeat.
  bool is_waiting = false;  ///< For shard 0, whose link should see the announcement at once.
  std::optional<std::string> reason;  ///< The text that goes with announcements from now on.
  const protocol::Holdings* holdings = nullptr;  ///< Likewise. They are copied when the turn ends.
  std::optional<protocol::Work> recalled;
  std::array<std::optional<sync::Transfer>, kChannels> transfers;
  std::vector<std::string> notes;
  std::vector<std::string> warnings;
  /// It wants its next turn by then. It gets one on any news, and several a second in any case.
  Instant wake_at = Instant::max();
};

/// One call of a state machine that has no socket, thread or clock: what it is told, and the
/// effects that it returns.
struct Turn {
  Instant now;
  CenterView view;
  bool stopping = false;  ///< The task was told to stop.
  bool is_idle = false;   ///< The caller has nothing else to do, so a device may be waited for.
  ClientEffects effects;

  // These keep the view true to the effects.
  void announce(const protocol::ClientState& state, bool urgent = true) {
    effects.announcement = state;
    effects.is_urgent = effects.is_urgent || urgent;
    view.confirmed = view.confirmed && !urgent;
  }
  void start(std::size_t channel, const sync::Transfer& transfer);

  void wake_at(Instant time) { effects.wake_at = std::min(effects.wake_at, time); }
};

/// Bounds a wait for something that must happen. Time spent suspended does not count.
class Deadline {
 public:
  /// Call it on each turn of the wait. It names what is awaited in the log now and then, and throws
  /// Error after `patience`. A "{}" in `awaited` stands for the view's awaited rank.
  void wait(Turn& turn, Duration patience, const char* awaited);
  static Deadline begun_at(Instant now) {
    Deadline made;
    made.last_turn_ = now;
    return made;
  }
  bool has_begun() const { return last_turn_.has_value(); }

 private:
  std::optional<Instant> last_turn_;
  Duration waited_{};
};

}  // namespace easgd
