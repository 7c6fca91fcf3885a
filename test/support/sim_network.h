#pragma once

#include <functional>
#include <map>
#include <vector>

#include "easgd/base/random.h"
#include "easgd/client/turn.h"
#include "ps/shard.h"

namespace easgd::test {

struct Faults {
  double loss = 0;
  double repeats = 0;
  Duration max_delay{};  ///< Each message gets its own delay, so they also overtake each other.
};

/// The product's shards and links, joined by a seeded network and clock.
class SimNetwork {
 public:
  /// One process's links.
  struct Endpoint {
    virtual ~Endpoint() = default;
    /// Called after each message for it, and at `wake_at`.
    virtual void act() {}

    virtual bool runs() const { return alive; }
    virtual bool is_cut_off() const { return cut_off; }

    bool busy(std::size_t channel = 0) const;
    bool admitted() const;
    CenterView view() const { return view_of(links, state.generation); }
    const protocol::Status& status() const { return links.front().status(); }

    std::size_t index = 0;
    std::vector<ShardLink> links;
    protocol::ClientState state;
    std::string reason;
    Instant wake_at = Instant::max();
    bool alive = true;     ///< Otherwise it is dead, or frozen.
    bool cut_off = false;  ///< Its messages are lost, both ways.
  };

  /// `shard` is for every one of `shard.count`.
  SimNetwork(const ps::ShardOptions& shard, const Faults& faults, std::uint64_t seed);

  Instant now() const { return now_; }
  /// Since the simulation began.
  double seconds() const { return to_seconds(now_.time_since_epoch()) - 3600; }
  Random& random() { return random_; }
  ps::Shard& shard(std::size_t index) { return shards_[index]; }
  /// A stopped shard refuses connections until it is resumed, or restarted empty.
  void stop_shard(std::size_t index) { stopped_[index] = stopped_[index].value_or(now_); }
  void resume_shard(std::size_t index);
  bool is_stopped(std::size_t index) const { return stopped_[index].has_value(); }
  void restart_shard(std::size_t index);
  /// Hands a shard one message, and gives what it would send.
  ps::ShardEffects inject(std::size_t shard, protocol::Message message);
  /// Read from the shards themselves, as an arena.
  std::vector<float> center(const Layout& layout) const;

  /// The endpoint and the layout must last as long as the network runs.
  void connect(Endpoint& endpoint, const LinkOptions& options, const Layout& layout);
  /// Tells the shards that its connections have closed.
  void disconnect(const Endpoint& endpoint);
  void announce(Endpoint& endpoint, bool urgent = false);
  void start(Endpoint& endpoint, std::size_t channel, const sync::Transfer& transfer);

  /// Handles the next delivery or deadline.
  void step();
  /// Throws if it takes over an hour of simulated time.
  void run_until(const std::function<bool()>& done);
  void run_for(Duration duration);

  /// A message for which this returns true is lost.
  std::function<bool(const protocol::Message&)> drop;
  std::size_t most_held_bytes = 0;
  std::string shards_log;

 private:
  struct Packet {
    std::size_t endpoint;
    std::size_t shard;
    bool to_shard;
    protocol::Message message;
  };

  ps::Shard make_shard(std::size_t index);
  void send(std::size_t endpoint, std::size_t shard, bool to_shard, protocol::Message message);
  void carry_out(std::size_t shard, ps::ShardEffects& effects);
  void tick(std::size_t endpoint, std::size_t shard);
  void tick_shard(std::size_t shard);
  void deliver(Packet packet);

  ps::ShardOptions shard_options_;
  Faults faults_;
  Random random_;
  Instant now_{std::chrono::hours(1)};
  std::vector<ps::Shard> shards_;
  std::vector<std::optional<Instant>> stopped_;
  std::vector<Endpoint*> endpoints_;
  std::multimap<Instant, Packet> packets_;
  std::uint64_t sent_ = 0;
};

}  // namespace easgd::test
