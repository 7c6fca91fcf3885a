#pragma once

// What clients and shards say to each other. Any message may be lost, repeated or delayed.
//
// A client sends heartbeats, each of which states all that it has to say, and gets a status for
// each. Tensors travel in numbered requests, each of which a shard carries out at most once.

#include <array>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "easgd/base/time.h"
#include "easgd/error.h"
#include "easgd/passes/data_cut.h"
#include "easgd/protocol/payload.h"
#include "easgd/protocol/row_messages.h"

namespace easgd::protocol {

inline constexpr std::size_t kMaxChunkBytes = std::size_t{4} << 20U;
/// Small enough to stay in a core's cache from the socket to the arithmetic and back.
inline constexpr std::size_t kUsualChunkBytes = std::size_t{512} << 10U;
inline constexpr std::size_t kMaxTextBytes = 1024;
inline constexpr int kMaxTrainers = 4096;
/// Of one trainer, such as the ranks of an FSDP group.
inline constexpr std::uint32_t kMaxProcesses = 1024;
inline constexpr std::size_t kMaxInvitationBytes = std::size_t{1} << 20U;
/// Unacknowledged requests of one client; well under ZeroMQ's high-water mark.
inline constexpr std::size_t kMaxWindowRequests = 256;

/// By default, a client that stays silent this long is taken for dead until it is heard again.
inline constexpr Duration kLease = std::chrono::seconds(10);
/// Beyond a lease, for a client to find a server at a new address.
inline constexpr Duration kTimeToReconnect = std::chrono::seconds(4);
inline constexpr std::size_t kMaxRequestRows = 8192;
/// Of one set of positions. Any more are left off, so they are only trained on again.
inline constexpr std::size_t kMaxIntervals = 32768;
/// A replica that has exchanged within this time is never stale.
inline constexpr Duration kFreshTime = std::chrono::seconds(2);

inline constexpr float kMaxRoundSeconds = 1e6F;

/// A generation goes through these in order. From `kSaved` on, its last checkpoint is committed.
enum class Phase : std::uint8_t { kEmpty, kSeeding, kTraining, kDraining, kSaved, kClosed };

/// Why a generation ends; meaningful from `kDraining` on.
enum class Outcome : std::uint8_t { kFinished, kInterrupted, kPeerLost, kFailed };

ExitCode exit_code(Outcome outcome);

/// Starts the error of a task that has only heard of a failure.
inline constexpr const char* kJobFailed = "the job failed: ";

enum class Activity : std::uint8_t {
  kWorking,
  kSettled,   ///< It has exchanged for the last time, and stays as a backup of the center.
  kDiverged,  ///< It has given up training, and stays to learn how the job ends.
  kLeft,
  kStalled,  ///< Its process lives, but its steps have stopped. It counts as gone until they go on.
  kFailed,
};

/// A trainer's id is its rank, from 0. Other clients have ids from these.
inline constexpr std::uint32_t kFirstEvaluatorId = 0xffff0000;
inline constexpr std::uint32_t kMaxEvaluators = 64;
inline constexpr std::uint32_t kChiefId = 0xfffffffe;
inline constexpr std::uint32_t kObserverId = 0xffffffff;

/// The budget of a job that ends when its workers say so.
inline constexpr std::uint64_t kNoBudget = std::uint64_t{1} << 62U;

struct Sender {
  std::uint32_t id = 0;
  std::uint64_t incarnation = 0;  ///< New with each start of a process.
  /// Above 0, one of the trainer's other processes. It has the first's incarnation, and only moves
  /// its share of the chunks.
  std::uint32_t follower = 0;

  bool is_trainer() const { return id < kFirstEvaluatorId; }
};

/// What both ends must agree on.
struct JobShape {
  std::uint64_t shard_size = 0;
  std::uint32_t shard_index = 0;
  std::uint32_t shard_count = 0;
  std::uint32_t trainers = 0;     ///< 0 if any number may come.
  std::string required_settings;  ///< Lines of `what=value`, so that a difference can be named.
  std::uint64_t frozen_size = 0;  ///< The end of the shard, which is empty until someone needs it.
};

/// Running totals, of one trainer or of many.
struct Work {
  std::uint64_t steps = 0;
  std::uint64_t samples = 0;
  std::uint64_t exchanges = 0;
  std::uint64_t wire_bytes = 0;      ///< Of all messages, both ways,
  std::uint64_t exchange_bytes = 0;  ///< and of the tensors of exchanges alone.
  std::uint64_t scored = 0;          ///< Samples in `loss_sum` and `correct`, which may lag.
  double loss_sum = 0;
  double correct = 0;
  std::uint64_t norms = 0;  ///< Gradients in `squared_norms`.
  double squared_norms = 0;
  double seconds = 0;
  double stall_seconds = 0;
  std::uint64_t reseeds = 0;    ///< Times that a replica was sent back to the center,
  std::uint64_t outliers = 0;   ///< and of those, for an update far larger than the others'.
  std::uint64_t distances = 0;  ///< From a replica to the center, in `distance_sum`.
  double distance_sum = 0;

  Work& operator+=(const Work& other);
  /// By how much each total exceeds the other's, if it does.
  Work beyond(const Work& other) const;
};

/// What the chief wants of the generation. Other clients repeat it, so that a restarted shard
/// learns it from whoever comes first.
struct JobDirective {
  Phase phase = Phase::kEmpty;
  Outcome outcome = Outcome::kFinished;
  /// The steps that all trainers together are expected to take in this generation. The job ends
  /// once its epochs are done, or else at `max_steps`.
  std::uint64_t budget_steps = 0;
  std::uint64_t max_steps = kNoBudget;
  Work earlier;  ///< What earlier generations did.
  /// This one's, once it has reached `max_steps`. Whoever hears of the end thus has the count too.
  Work spent;
  DataCut cut;
  // For checkpoints, as `DataRecord` has them.
  std::uint64_t fingerprint = 0;
  std::uint64_t earlier_passes = 0;
  std::uint64_t earlier_samples = 0;
  std::uint64_t earlier_steps = 0;
  std::uint64_t content = 0;
  std::uint64_t row_step_offset = 0;  ///< As a `Manifest` has it.
  std::uint32_t samples_a_step = 1;
  std::uint32_t period = 1;   ///< The chief's own, in steps, or as near as fits.
  std::uint64_t run_id = 0;   ///< Of the run directory; 0 without one.
  bool fixed_shares = false;  ///< Wait for every trainer, and deal to each in a fixed order.
  bool has_tables = false;    ///< Whose rows a replica knows only where it has trained them itself.
  bool dedicated_chief = false;
  std::uint32_t evaluators = 0;   ///< Those that the cluster lists.
  float weight_limit = 1e12F;     ///< Larger values are refused, as those that are not finite are.
  float outlier_ratio = 0;        ///< So are updates this many times the others', unless it is 0.
  std::uint64_t frozen_hash = 0;  ///< Of the job's frozen weights; 0 if there are none.
};

/// The part of a heartbeat that changes. It holds no memory, so a step may copy it.
struct ClientState {
  std::uint64_t generation = 0;  ///< The one that the sender has joined, or 0.
  Activity activity = Activity::kWorking;
  Work work;                       ///< Its rank's, in this generation, earlier processes included.
  std::uint64_t wanted_steps = 0;  ///< How far ahead it would like to be allowed to train.
  JobDirective directive;
  bool stopping = false;          ///< Its process was told to stop.
  bool has_weights = false;       ///< It could refill an empty shard.
  std::uint64_t round = 0;        ///< The next that it will take part in; 0 for none.
  std::uint64_t checkpoints = 0;  ///< The chief's attempts so far.
  /// The chief's, in the directory with this id. A later term displaces an earlier one at once.
  std::uint64_t term = 0;
  std::uint64_t run_id = 0;

  std::uint64_t queued = 0;  ///< Positions that it has leased, and not stepped on,
  std::uint64_t grant = 0;   ///< with the grant of this number.
  /// The run's steps, as last heard; for the chief, those of its copy of the center.
  std::uint64_t job_step = 0;
  std::uint64_t fresh_until = kNoBudget;  ///< Beyond that many, its replica is stale.
  double first_loss = 0;                  ///< Of the weights that the run began with; 0 if unknown.

  std::uint64_t frozen_hash = 0;  ///< Of its own frozen weights.
  bool lacks_frozen = false;      ///< It waits for the job's.
  std::uint32_t processes = 1;
  std::uint64_t peak_resident_bytes = 0;
};

/// What a client tells shard 0 of the data.
struct Holdings {
  /// Names the shards' incarnations, as the client knows them. What has reached one center need not
  /// be in the next, so `delivered` holds for this one alone.
  std::uint64_t center = 0;
  std::uint64_t first_incarnation = 0;  ///< Shard 0's, among those.
  IntervalSet delivered;
  /// Leased and not delivered. From the chief: done in its last checkpoint.
  IntervalSet held;
  std::vector<std::pair<std::uint32_t, std::uint64_t>> lengths;  ///< Of parts.
  bool is_streamed = false;  ///< Which gives its positions other samples.
};

/// What shard 0 knows of the data. Every client keeps it, and brings it to a restarted shard 0.
struct Ledger {
  std::uint64_t center = 0;
  Coverage coverage;
  IntervalSet dealt;   ///< Done, or leased.
  IntervalSet backed;  ///< With tables: what is done, and in the last checkpoint too.
};

/// Positions for a trainer to step on. It is repeated until the trainer names its number.
struct Grant {
  std::uint64_t number = 0;
  std::vector<Interval> positions;
  std::optional<std::uint64_t> upcoming;  ///< Where a later grant is likely to go.
};

struct TrainerRecord {
  std::uint32_t rank = 0;
  std::string device;
  Work work;
  Activity activity = Activity::kWorking;
  double silent_seconds = 0;
  bool is_present = false;
  bool has_data_left = false;     ///< Which no other worker can read.
  double samples_per_second = 0;  ///< Lately.
  std::uint32_t processes = 1;
  std::uint64_t peak_resident_bytes = 0;
};

struct Heartbeat {
  Sender sender;
  std::uint64_t nonce = 0;  ///< Rises with each heartbeat.
  std::uint64_t acked = 0;  ///< The sender needs no reply to any request below this.
  JobShape shape;
  ClientState state;
  std::string device;
  std::string reason;  ///< Why the sender failed, or the chief's alarm or why it ends the job.
  std::string advisory_settings;  ///< To shard 0: from the chief, and from others until they join.
  bool wants_trainers = false;
  /// From the chief to a restarted shard 0, which would not hear of dead trainers' work.
  std::vector<TrainerRecord> trainers;
  std::uint64_t restored = 0;  ///< The shard's incarnation, once the sender has restored to it.

  // To shard 0.
  Holdings holdings;
  bool wants_ledger = false;
  /// The generation's totals, as an earlier incarnation or a checkpoint had them.
  Work recalled;

  /// It takes a connection of its own, past the tensors that wait on the usual one.
  bool is_express = false;
};

struct ShardLoad {
  std::uint64_t requests = 0;
  std::uint64_t repeats = 0;
  std::uint64_t refusals = 0;
  std::uint64_t bytes = 0;  ///< Of the requests that were served.
  std::uint64_t center_bytes = 0;
  std::uint64_t peak_resident_bytes = 0;
  RowLoad rows;
};

/// The answer to a heartbeat. Shard 0 also deals out the budget and keeps the job's totals.
struct Status {
  std::uint64_t nonce = 0;              ///< The heartbeat's.
  std::uint64_t shard_incarnation = 0;  ///< New with each start of the shard's process.
  std::uint64_t generation = 0;
  JobDirective directive;  ///< The phase that the shard is in, and the chief's figures.
  bool filled = false;
  bool has_frozen = false;
  bool stopping = false;    ///< The server was told to stop.
  bool is_express = false;  ///< As the heartbeat was.

  // For this client.
  std::uint64_t credit_bytes = 0;  ///< Unacknowledged bytes allowed; 0 until admitted.
  std::uint64_t chunk_bytes = 0;   ///< The same for all clients, so that their chunks line up.
  bool wants_weights = false;
  bool wants_frozen = false;   ///< For a client that lacks them.
  bool wants_restore = false;  ///< Of the chief.
  std::shared_ptr<const Grant> grant;
  bool budget_dealt = false;  ///< Nothing is left for it beyond that, unless a trainer dies.
  std::shared_ptr<const Ledger> ledger;  ///< If it was asked for.
  Work rank_work;                        ///< Its rank's part of `total`.
  std::vector<std::uint64_t> held;       ///< Its requests that wait for their round.

  // Of the job.
  bool chief_present = false;
  std::uint64_t copy_step = 0;  ///< The run's steps when a chief last pulled the center.
  bool trainer_stopping = false;
  std::uint32_t ranks = 0;         ///< One more than the highest.
  std::uint64_t wanted_steps = 0;  ///< By all trainers, which is about a second's.
  double first_loss = 0;
  std::uint32_t working = 0;       ///< Trainers that hold a lease and may yet exchange.
  std::uint32_t present = 0;       ///< Trainers and evaluators that hold a lease and have not left.
  std::uint32_t evaluators = 0;    ///< Among those.
  std::uint64_t round = 0;         ///< The latest that is under way or about to be.
  std::uint32_t awaited_rank = 0;  ///< A trainer that the held requests wait for.
  Work total;                      ///< Of this generation; `seconds` runs from first step to last.
  ShardLoad load;
  std::string reason;
  std::string alarm;
  std::string data_fault;  ///< Why an epoch may not be one pass.
  std::string advice;      ///< How this client's advisory settings differ from the chief's.
  std::vector<TrainerRecord> trainers;  ///< If they were asked for.
};

/// With c the center and x a payload.
enum class Operation : std::uint8_t {
  kSeed,      ///< c = the mean of the x that the shard has asked for.
  kPull,      ///< reply = c
  kRestore,   ///< Gives a new shard the rows of tables, or an algorithm's state.
  kExchange,  ///< As the request's method says.
  kLend,      ///< Gives a shard the frozen weights that it has asked for.
};

/// How an exchange is carried out. A shard has no config, so each request brings this.
struct Method {
  std::string algorithm;  ///< Empty for the rows of tables, whose one option is their damping.
  std::string codec = "fp32";
  float moving_rate = 1;
  std::array<float, 4> options{};  ///< In the order that the algorithm declares them.
};

/// What a worker tells a shard, so that rounds can be closed by the clock.
struct Pace {
  std::uint64_t exchange = 0;   ///< The sender's count, the same in all of an exchange's chunks.
  float samples_a_second = 0;   ///< That this change stands for; 0 if unknown.
  float round_seconds = 0;      ///< What the sender would like; 0 if unknown.
  std::uint32_t fragments = 1;  ///< Which take turns within that time.
};

/// What a shard tells a worker of the round that its request was meant for.
struct RoundTiming {
  float lead_seconds = 0;  ///< By which the request came before the middle one; or after, below 0.
  float round_seconds = 0;
};

struct Request {
  Sender sender;
  std::uint64_t shard_incarnation = 0;
  std::uint64_t generation = 0;
  std::uint64_t sequence = 0;
  std::uint64_t acked = 0;
  Operation operation = Operation::kPull;
  std::uint64_t offset = 0;  ///< In floats, within the shard.
  std::uint32_t count = 0;
  Method method;
  /// Above 0, it is served together with the same chunk from every trainer in the rounds.
  std::uint64_t round = 0;
  Payload payload;
  /// With tables: about how many steps the run had done. It differs between a sender's exchanges.
  std::uint64_t run_step = 0;
  /// If there are any, the payload is these rows of a table that starts at `offset`.
  std::vector<std::uint32_t> rows;
  std::vector<std::uint64_t> row_stamps;  ///< To restore: when the center held each.
  /// To pull or restore one of the algorithm's slots, in place of the center.
  std::string slot;
  /// Of an exchange: the sender's steps since its last, and its `fresh_until`.
  std::uint64_t steps = 1;
  std::uint64_t fresh_until = kNoBudget;
  float usual_gap = 0;  ///< From its weights to the center, lately, as a root mean square; or 0.
  /// The last round whose center its weights took, and whether an exchange has failed since.
  std::uint64_t base_round = 0;
  bool follows_partial = false;
  bool is_last = false;  ///< The sender has no more steps to take for now.
  // For rounds that the clock closes.
  Pace pace;
  std::uint64_t copy_hash = 0;  ///< Of this chunk, in the sender's copy of the center.
};

/// Why a request changed nothing, from the least grave.
enum class Objection : std::uint8_t {
  kNone,
  kStale,    ///< The center has gone far ahead of the replica.
  kOutlier,  ///< The update is far larger than the other trainers'.
  kUnbound,  ///< The values are not finite, or beyond the weight limit.
};

struct Reply {
  std::uint64_t sequence = 0;
  Objection objection = Objection::kNone;
  Payload payload;
  bool dropped = false;         ///< It came too late, for its round or a refill, and moved nothing.
  std::uint64_t row_stamp = 0;  ///< Of the rows that it gives, if any.

  // Of a round that the clock closes.
  std::optional<RoundTiming> timing;
  bool is_late = false;  ///< The change is in the center, but not in what this reply gives.
  /// The payload is so many moves of the center, in this codec; or with none, the center itself.
  /// It is empty if the sender's copy is up to date.
  std::uint32_t moves = 0;
  std::string codec;
};

/// The sender can never be part of this job.
struct Refusal {
  std::string reason;
  std::uint64_t generation = 0;  ///< The shard's.
};

/// Asks shard 0 for a place in the job, or keeps one. It is repeated while the guest stays.
struct Knock {
  std::uint64_t guest = 0;
  std::uint32_t rank = kObserverId;  ///< The one that it has been given, if any.
  bool leaves = false;
};

struct Invitation {
  std::uint32_t rank = 0;
  std::string text;  ///< What the launcher has for guests. It is empty if the knock had a rank.
  std::uint32_t processes = 1;  ///< Of the rank's latest worker.
};

using Message = std::variant<Heartbeat, Status, Request, Reply, Refusal, Knock, Invitation,
                             RowRequest, RowReply>;

bool is_express(const Message& message);

}  // namespace easgd::protocol
