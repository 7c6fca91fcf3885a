#pragma once

// What an algorithm is made of. Each file in algorithms/ has a function `add_FILE`, which the build
// finds. Nothing outside that folder asks which algorithm is running, only what its traits are.
//
// x is a worker's weights, and c the center.

#include <array>
#include <map>
#include <span>
#include <string>
#include <vector>

#include "easgd/options.h"
#include "easgd/protocol/messages.h"
#include "easgd/sync/codec.h"

namespace easgd::sync {

/// Part of a worker's snapshot of x, while it is being exchanged.
struct LocalRun {
  float* values;
  float* center_copy;  ///< c as the worker last heard of it. Null if it keeps no copy.
  std::size_t count;
};

/// What a worker sends, and what it makes of the answer. An exchange replaces the snapshot by what
/// the worker should subtract from its weights, so the steps that it takes meanwhile are kept.
struct WorkerHalf {
  /// It sends x less its copy of c, and the reply is c. Otherwise it sends x, and gets a change.
  bool sends_changes = false;
  void (*receive)(const LocalRun& run, const Codec& codec, const float* reply,
                  const protocol::Method& method) = nullptr;
  /// For values whose shard was down, or refused them.
  void (*leave_out)(const LocalRun& run) = nullptr;
  /// The reply holds the moves that bring its copy of c up to date, and `receive` gets the result.
  bool follows_moves = false;

  Wire wire(const Codec& codec) const {
    return {sends_changes ? &codec : &codec.for_weights(),
            sends_changes && !follows_moves ? &codec.for_weights() : &codec};
  }
};

/// Sends x, and subtracts the reply. A copy of c becomes what x then is.
extern const WorkerHalf kSubtractReply;
/// Sends x's change, and then x = c. What a codec leaves out of the change stays in x.
extern const WorkerHalf kTakeCenter;
/// Likewise, but c comes as its moves, so both directions are narrow.
extern const WorkerHalf kFollowMoves;

/// One worker's request at a shard, which the algorithm turns into its reply.
class Contribution {
 public:
  /// The payload must have the wire's room.
  Contribution(protocol::Request& request, const Wire& wire, bool is_change, float share)
      : words_(request.payload.data),
        count_(request.count),
        wire_(wire),
        is_change_(is_change),
        share_(share) {}

  /// Whether the values are a change, which is answered with c, and not x itself.
  bool is_change() const { return is_change_; }
  /// The values, decoded at the first call. They may be changed.
  float* values();
  /// The sender's weight in its round's mean.
  float share() const { return share_; }
  /// Adds the values as they were sent, times that.
  void add_share_to(float* sum) const {
    if (share_ > 0) wire_.up->decode(words_, sum, count_, share_);
  }
  void reply(const float* values) { wire_.down->encode(values, words_, count_); }
  /// Adds the reply as it was rounded.
  void add_reply_to(float* sum) const { wire_.down->decode(words_, sum, count_, 1); }

  /// Says that the center has not taken it in, so that its samples are trained on again.
  void drop() { is_dropped_ = true; }
  bool is_dropped() const { return is_dropped_; }

  // For fused kernels, which turn the request's words into the reply's.
  float* words() const { return words_; }
  const Codec& reply_codec() const { return *wire_.down; }

 private:
  float* words_;
  std::size_t count_;
  Wire wire_;
  bool is_change_;
  float share_;
  bool is_dropped_ = false;
  protocol::Payload decoded_;
};

/// Part of a shard's center, and the requests for it: a whole round's by rank, or else one.
struct CenterChunk {
  float* center;
  std::size_t count;
  std::span<float* const> slots;  ///< The same part of each that the algorithm declares.
  const protocol::Method& method;
  std::span<Contribution> contributions;
  bool is_late;  ///< Their round was served without them, or they have none.
};

/// What an option that is `auto` may depend on.
struct RunState {
  double workers = 1;
  double rounds = 0;    ///< That the whole run will take; 0 if it has no budget.
  double progress = 0;  ///< From 0 to 1.
};

struct Algorithm {
  /// A key of the `elastic` section, beside those that all algorithms share.
  struct Option {
    std::string key;
    Range range;
    double fallback;
    /// If it is set, the option is `auto` by default, and follows this from exchange to exchange.
    double (*automatic)(const RunState& run) = nullptr;
  };

  std::vector<Option> options;

  bool is_elastic = false;      ///< The moving rate and rho apply.
  bool is_synchronous = false;  ///< Workers wait for each other in rounds.
  /// Workers send at about the same time, and nobody waits. `serve` then only moves the center, and
  /// the shard replies for it.
  bool has_clocked_rounds = false;
  bool exchanges_once = false;  ///< At the end, until when the center learns nothing.
  bool damps_rows = true;       ///< Workers' changes to a table's row are not simply summed.
  /// The option that puts Nesterov's momentum around each of a worker's steps, if one does.
  std::string step_momentum;
  /// The algorithm for statistics, if this one could carry them beyond any replica's.
  std::string for_statistics;
  /// The moving rate at which it diverges on a quadratic of curvature 1, under gradient steps.
  double (*stability_bound)(double learning_rate, double workers) = nullptr;

  /// State that a shard keeps beside each weight, from 0. Checkpoints hold it, a restarted shard
  /// gets it back, and estimates of memory count it.
  std::vector<std::string> slots;
  /// The share of that state which is still in it a period later.
  double (*state_decay)(const protocol::Method& method) = nullptr;

  WorkerHalf worker = kSubtractReply;
  /// Set where x is replaced by the reply, so that rounding x would lose its progress. A worker
  /// that has missed an exchange with a shard sends it x once, in float32.
  bool sends_changes_if_rounded = false;
  /// The shard's half. It replies to every contribution.
  void (*serve)(const CenterChunk& chunk) = nullptr;

  /// A worker's last exchange belongs to no clocked round, and brings the center as it is.
  const WorkerHalf& worker_half(const Codec& codec, bool is_last = false) const {
    return (sends_changes_if_rounded && !codec.is_exact()) || (has_clocked_rounds && is_last)
               ? kTakeCenter
               : worker;
  }
};

using Algorithms = std::map<std::string, Algorithm>;

/// By their names in `elastic.algorithm`. Add to it only before a job starts.
Algorithms& algorithms();

/// For algorithms that treat a round's mean of c - x as a gradient, and then set every x to c.
/// `step` adds its move of c to `move`. Late contributions take c without moving it.
void serve_outer_step(const CenterChunk& chunk,
                      void (*step)(const CenterChunk& chunk, float* gradient, float* move));

}  // namespace easgd::sync
