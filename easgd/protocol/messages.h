#pragma once

// What clients and shards say to each other. Any message may be lost, repeated or delayed.
//
// A client sends heartbeats, each of which states all that it has to say, and gets a status for
// each. Tensors travel in numbered requests, each of which a shard carries out at most once.

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <variant>
#include <vector>

#include "easgd/base/time.h"
#include "easgd/error.h"

namespace easgd::protocol {

inline constexpr std::size_t kMaxChunkBytes = std::size_t{4} << 20U;
inline constexpr std::size_t kMaxTextBytes = 1024;
/// Unacknowledged requests of one client; well under ZeroMQ's high-water mark.
inline constexpr std::size_t kMaxWindowRequests = 256;

/// A client that stays silent this long is taken for dead until it is heard again.
inline constexpr Duration kLease = std::chrono::seconds(10);

/// Floats on their way. Without an owner they are borrowed from the sender.
struct Payload {
  std::shared_ptr<void> owner;
  float* data = nullptr;
  std::size_t size = 0;

  /// Uninitialised.
  static Payload allocate(std::size_t size);
  static Payload copy_of(const void* floats, std::size_t size);
};

/// A generation goes through these in order.
enum class Phase : std::uint8_t { kEmpty, kSeeding, kTraining, kDraining, kClosed };

/// Why a generation ends; meaningful from `kDraining` on.
enum class Outcome : std::uint8_t { kFinished, kInterrupted, kPeerLost, kFailed };

ExitCode exit_code(Outcome outcome);

enum class Activity : std::uint8_t { kWorking, kLeft, kFailed };

/// Trainers have ranks from 0. The chief's own client and onlookers have these.
inline constexpr std::uint32_t kChiefRank = 0xfffffffe;
inline constexpr std::uint32_t kObserverRank = 0xffffffff;

struct Sender {
  std::uint32_t rank = 0;
  std::uint64_t incarnation = 0;  ///< New with each start of a process.
};

/// What both ends must agree on.
struct JobShape {
  std::uint64_t layout_hash = 0;
  std::uint64_t shard_size = 0;
  std::uint32_t shard_index = 0;
  std::uint32_t shard_count = 0;
  std::uint32_t trainers = 0;
};

/// Running totals, of one trainer or of many.
struct Work {
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;
  std::uint64_t exchanges = 0;
  std::uint64_t wire_bytes = 0;
  std::uint64_t scored = 0;  ///< Samples in `loss_sum` and `correct`, which may lag.
  double loss_sum = 0;
  double correct = 0;
  std::uint64_t norms = 0;  ///< Gradients in `squared_norms`.
  double squared_norms = 0;
  double seconds = 0;
  double stall_seconds = 0;

  Work& operator+=(const Work& other);
};

/// What the chief wants of the generation. `kSeeding` opens a new one.
struct Orders {
  Phase phase = Phase::kEmpty;
  Outcome outcome = Outcome::kFinished;
  std::uint64_t budget_steps = 0;  ///< For all trainers together, in this generation.
  Work earlier;                    ///< What earlier generations did.
};

/// The part of a heartbeat that changes. It holds no memory, so a step may copy it.
struct Presence {
  std::uint64_t generation = 0;  ///< The one that the sender has joined, or 0.
  Activity activity = Activity::kWorking;
  Work work;
  std::uint64_t wanted_steps = 0;  ///< How far ahead it would like to be allowed to train.
  Orders orders;                   ///< Only the chief's count.
};

struct Heartbeat {
  Sender sender;
  std::uint64_t nonce = 0;  ///< Rises with each heartbeat.
  std::uint64_t acked = 0;  ///< The sender has the replies to all requests below this.
  JobShape shape;
  Presence presence;
  std::string device;
  std::string reason;  ///< Why the sender failed, or why the chief ends the job.
};

struct TrainerRow {
  std::uint32_t rank = 0;
  std::string device;
  Work work;
};

struct ShardLoad {
  std::uint64_t requests = 0;
  std::uint64_t repeats = 0;
  std::uint64_t peak_resident_bytes = 0;
};

/// The answer to a heartbeat. Shard 0 also deals out the budget and keeps the job's totals.
struct Status {
  std::uint64_t nonce = 0;  ///< The heartbeat's.
  std::uint64_t epoch = 0;  ///< New with each start of the shard's process.
  std::uint64_t generation = 0;
  Orders state;                    ///< The phase that the shard is in, and the chief's figures.
  std::uint64_t credit_bytes = 0;  ///< Unacknowledged bytes allowed; 0 until admitted.
  std::uint64_t step_limit = 0;    ///< The client may train until it has done this many steps.
  std::uint64_t rank_samples = 0;  ///< Done in this generation by this rank's earlier processes.
  std::uint32_t working = 0;       ///< Trainers that hold a lease and have not left.
  Work total;                      ///< Of this generation; `seconds` runs from first step to last.
  ShardLoad load;
  std::string reason;
  std::vector<TrainerRow> trainers;  ///< Only for the chief, from `kDraining` on.
};

enum class Operation : std::uint8_t {
  kSeed,      ///< center = payload
  kPull,      ///< reply = center
  kExchange,  ///< d = moving_rate * (payload - center); center += d; reply = d
};

struct Request {
  Sender sender;
  std::uint64_t epoch = 0;
  std::uint64_t generation = 0;
  std::uint64_t sequence = 0;
  std::uint64_t acked = 0;
  Operation operation = Operation::kPull;
  std::uint64_t offset = 0;  ///< In floats, within the shard.
  std::uint32_t count = 0;
  float moving_rate = 0;
  Payload payload;
};

struct Reply {
  std::uint64_t sequence = 0;
  Payload payload;
};

/// The sender can never be part of this job.
struct Refusal {
  std::string reason;
};

using Message = std::variant<Heartbeat, Status, Request, Reply, Refusal>;

}  // namespace easgd::protocol
