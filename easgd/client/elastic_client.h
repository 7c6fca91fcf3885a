#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

#include "easgd/client/shard_link.h"
#include "easgd/transport/sockets.h"

namespace easgd {

/// What a client knows of all shards together. It holds no memory, so a step may copy it.
struct CenterView {
  bool busy = false;       ///< A transfer is under way.
  bool confirmed = false;  ///< Every shard has heard the last urgent announcement.
  bool admitted = false;   ///< Every shard has granted a lease.
  /// The generation that all shards have seeded, or 0.
  std::uint64_t generation = 0;
  /// From the shard that has gone furthest, or among equals has the worst outcome.
  protocol::Orders state;
  std::uint32_t working = 0;
  std::uint64_t step_limit = 0;
  std::uint64_t rank_samples = 0;
  std::uint64_t wire_bytes = 0;
  Duration round_trip{};

  bool ending() const { return state.phase >= protocol::Phase::kDraining; }
};

/// Talks to every shard from a background thread, which touches only the memory of the transfer
/// under way. That memory and the layout must outlive the client. One thread calls its methods;
/// those that a step uses allocate nothing. After a link fails, `view` and the waits throw why.
class ElasticClient {
 public:
  ElasticClient(const LinkOptions& options, const Layout& layout,
                const std::vector<Address>& servers);
  ~ElasticClient();

  /// An announcement that is not urgent goes with the next regular heartbeat.
  void announce(const protocol::Presence& presence, bool urgent);
  /// Announces a last presence and gives the shards a moment to hear it. Never throws.
  void leave(const protocol::Presence& presence, const std::string& reason);

  void start(const Transfer& transfer);
  /// Returns when no transfer is under way.
  void finish();
  void run(const Transfer& transfer) {
    start(transfer);
    finish();
  }

  CenterView view();
  /// Returns the view once `ready` accepts it, or nothing after `patience`. `ready` is asked
  /// several times a second, so it may also look at other things.
  std::optional<CenterView> await(Duration patience,
                                  const std::function<bool(const CenterView&)>& ready);
  /// Like `await`, for something that must happen. It says in the log what it waits for, and
  /// throws after `patience`.
  CenterView require(const char* awaited, Duration patience,
                     const std::function<bool(const CenterView&)>& ready);
  /// Each shard's last status.
  std::vector<protocol::Status> statuses();
  /// Why the job ends, if a shard knows.
  std::string reason();

 private:
  void loop();
  bool take_mail(Instant now);
  void serve_link(std::size_t shard);
  void publish(bool busy);
  void mention_silence(Instant now);
  void throw_if_failed() const;

  // The background thread's own.
  Connections connections_;
  std::vector<ShardLink> links_;
  LinkEffects effects_;
  Instant next_mention_;

  // Shared, under the mutex.
  std::mutex mutex_;
  std::condition_variable changed_;
  protocol::Presence presence_;
  std::string reason_;
  bool urgent_ = false;
  std::optional<Transfer> pending_;
  bool closing_ = false;
  CenterView view_;
  std::vector<protocol::Status> statuses_;
  std::optional<Error> failure_;

  std::thread thread_;
};

}  // namespace easgd
