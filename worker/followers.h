#pragma once

// A worker may be several processes, such as the ranks of an FSDP group. The first is its leader,
// and runs the `Worker`. Each follower moves its share of every transfer over links of its own.

#include <span>
#include <vector>

#include "worker/replica.h"
#include "worker/training.h"

namespace easgd::worker {

/// Plain data, so that any channel can carry it. Its pointers mean nothing to a follower.
struct Order {
  enum class Arena : std::uint8_t { kStaging, kWeights, kSpare };

  std::size_t channel = 0;
  sync::Transfer transfer;
  Arena arena = Arena::kStaging;
  protocol::ClientState state;  ///< The leader's.
};

struct FollowerReport {
  std::array<TransferState, kChannels> transfers;
  Instant now;  ///< By its own clock, which may be another host's.
  std::uint64_t wire_bytes = 0;
  std::uint64_t exchange_bytes = 0;
  bool is_stopping = false;  ///< Its process was told to stop.
};
static_assert(std::is_trivially_copyable_v<Order> && std::is_trivially_copyable_v<FollowerReport>);

/// How a leader reaches its followers. Every call may throw.
class FollowerChannel {
 public:
  virtual ~FollowerChannel() = default;

  virtual void connect(std::uint64_t incarnation, const std::vector<Address>& servers) = 0;
  virtual void send(const Order& order) = 0;
  virtual std::vector<FollowerReport> poll() = 0;
};

/// Makes a leader's turns those of the whole worker.
class Followers {
 public:
  /// The channel must outlive it.
  Followers(FollowerChannel& channel, const Replica::Arenas& arenas)
      : channel_(channel), arenas_(arenas) {}

  /// Before the worker's turn: a transfer is over only once every follower's share is.
  void amend(Turn& turn);
  /// After it.
  void pass_on(const Turn& turn, const protocol::ClientState& state);

 private:
  FollowerChannel& channel_;
  Replica::Arenas arenas_;
  FollowerReport all_;
};

class Follower {
 public:
  /// The training and the arenas must outlive it.
  Follower(const Training& training, const protocol::Sender& sender, Share share,
           const Replica::Arenas& arenas);

  /// `spare` is for a pull that is not into the weights. Both throw Error if a link has failed.
  void obey(Order order, float* spare);
  FollowerReport report();

 private:
  const Training& training_;
  Share share_;
  Replica::Arenas arenas_;
  std::unique_ptr<ElasticClient> client_;  ///< After the share, which its transfers borrow.
};

}  // namespace easgd::worker
