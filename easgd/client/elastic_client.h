#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "easgd/client/turn.h"
#include "easgd/transport/connections.h"

namespace easgd {

/// Talks to every shard from a background thread, which touches only the memory of the transfers
/// under way. That memory and the layout must outlive the client. One thread calls its methods;
/// those that a step uses allocate nothing. After a link fails, turns and waits throw why.
class ElasticClient {
 public:
  using Ready = std::function<bool(const CenterView&)>;

  /// Is shown every new view, on the background thread.
  using Onlooker = std::function<void(const CenterView&)>;

  ElasticClient(const LinkOptions& options, const Layout& layout, const Servers& servers,
                Onlooker onlooker = {});
  ~ElasticClient();

  /// Gives `machine(Turn&)` one turn, carries out its effects, and returns what it does.
  template <class Machine>
  bool take_turn(const Machine& machine, bool is_idle = false) {
    Turn turn = begin_turn(is_idle);
    bool is_done = false;
    try {
      is_done = machine(turn);
    } catch (...) {
      carry_out(turn.effects);
      throw;
    }
    carry_out(turn.effects);
    if (is_idle && !is_done) sleep_until(turn.effects.wake_at);
    return is_done;
  }
  /// Gives it turns until it returns true.
  template <class Machine>
  void drive(const Machine& machine) {
    while (!take_turn(machine, true)) {
    }
  }
  /// Announces a last state and gives the shards a moment to hear it. Never throws.
  void leave(const protocol::ClientState& state, const std::optional<std::string>& reason = {});

  // For simple clients, which can block.
  void announce(const protocol::ClientState& state);
  /// It has no deadline but the links', so it is not for rounds.
  TransferResult run(const sync::Transfer& transfer);
  CenterView view() { return begin_turn(false).view; }
  /// Returns the view once `ready` accepts it, or nothing after `patience`.
  std::optional<CenterView> await(Duration patience, const Ready& ready);
  /// Like `await`, within a `Deadline`.
  CenterView require(const char* awaited, Duration patience, const Ready& ready);

  /// Each shard's last status. For the chief, the first has the trainers' rows.
  std::vector<protocol::Status> statuses();
  std::string reason() { return reason_in(statuses()); }
  /// The processor time that the background threads have taken.
  Duration background_time();

 private:
  Turn begin_turn(bool is_idle);
  void carry_out(const ClientEffects& effects);
  void sleep_until(Instant time);

  void loop();
  bool take_mail(Instant now);
  protocol::ClientState state_now(Instant now);
  void serve_link(std::size_t shard);
  void publish();
  void mention_silence(Instant now);
  std::string trouble(std::size_t shard) const;

  // The background thread's own.
  Connections connections_;
  std::vector<ShardLink> links_;
  LinkEffects effects_;
  Onlooker onlooker_;
  bool is_chief_;
  Duration longest_step_;  ///< After which the caller counts as stalled.
  bool stalled_ = false;
  std::uint64_t peak_bytes_ = 0;
  Instant next_peak_;
  std::uint64_t joined_ = 0;
  Instant next_mention_;
  bool mentioned_ = false;
  bool advised_;  ///< Or no trainer.

  // Shared, under the mutex.
  std::mutex mutex_;
  std::condition_variable changed_;
  bool has_news_ = false;  ///< Since the last turn began.
  protocol::ClientState state_;
  std::string reason_;
  protocol::Holdings holdings_;
  bool has_new_holdings_ = false;
  std::optional<protocol::Work> recalled_;
  bool urgent_ = false;
  std::array<std::optional<sync::Transfer>, kChannels> pending_;
  Instant attended_at_ = Clock::now();  ///< By the caller.
  bool closing_ = false;
  bool broken_ = false;  ///< The background thread has ended.
  CenterView view_{.confirmed = false,
                   .reachable = false,
                   .admitted = false,
                   .whole = false,
                   .all_stopping = false};
  std::vector<protocol::Status> statuses_;
  std::optional<Error> failure_;

  std::thread thread_;
};

}  // namespace easgd
