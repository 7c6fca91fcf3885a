#pragma once

#include <algorithm>
#include <span>
#include <string>
#include <vector>

#include "easgd/model.h"
#include "easgd/optimizers/pipeline.h"
#include "easgd/sync/transfer.h"
#include "worker/stall_clock.h"

namespace easgd::worker {

/// What a replica's steps have measured, up to some step.
struct Measures {
  Score score;
  double squared_norms = 0;  ///< Of the gradient, summed over the steps that `norms` counts.
  std::uint64_t samples = 0;
  std::uint64_t norms = 0;
};

/// What one step does about exchanges, beside moving the weights by their gradients.
struct StepPlan {
  sync::GroupSet apply;     ///< These groups then subtract what their last exchange brought,
  sync::GroupSet snapshot;  ///< and these are copied for their next.
  // Of the weights and the statistics, only these.
  sync::Fragment applied;
  sync::Fragment snapshotted;
  bool packs = false;  ///< The device rounds the snapshot of the weights.
};
static_assert(std::is_trivially_copyable_v<StepPlan>, "one process may plan for several");

/// The groups that travel in the staging buffer, and so always together.
inline constexpr sync::GroupSet kStaged{1U << sync::kWeights | 1U << sync::kStatistics};

/// A worker's weights, which may be ours or another framework's. No call waits for a peer.
class Replica {
 public:
  /// Arenas in host memory.
  struct Arenas {
    std::span<float> weights;  ///< Which `fetch_weights` fills and `store_weights` sends.
    std::span<float>
        staging;  ///< A snapshot arrives here, and an exchange leaves what to subtract.
    std::span<float> center_copy;  ///< It may be empty.
  };

  virtual ~Replica() = default;

  /// Ends a step. No plan names a group whose last copy has yet to arrive.
  virtual void step(const StepPlan& plan, std::span<const GradientRows> rows) = 0;
  /// The plan alone, with no step.
  virtual void pass(const StepPlan& plan) = 0;
  /// Whether the groups' last copy, a snapshot or what `store_staging` sent, is complete.
  virtual bool staging_arrived(sync::GroupSet groups, bool wait) = 0;
  /// Starts to send an exchange's result to the device. It was `whole` if it left nothing out.
  virtual void store_staging(const sync::Transfer& exchange, bool whole) = 0;

  /// Offers it to round its changes on its device, before any step. If it will, it gives where
  /// their words will arrive. The layout must outlive its steps.
  virtual const float* offer_packing(const sync::PackedChanges& /*layout*/) { return nullptr; }

  virtual Arenas host() const = 0;
  /// Both block. Weights that are stored are taken to be the center.
  virtual void fetch_weights() = 0;
  virtual void store_weights() = 0;
  // A replica may keep `weights` only while it is needed, and leave frozen variables out of it.
  /// Before a pull into `weights`, after which no exchange's result is applied.
  virtual void expect_weights() { fetch_weights(); }
  virtual void release_weights() {}
  virtual void fetch_frozen() { fetch_weights(); }
  virtual void store_frozen() { store_weights(); }
  virtual std::uint64_t hash_frozen(std::span<const Variable> variables) {
    fetch_weights();
    return hash_of_frozen(variables, host().weights.data());
  }
  /// Every variable, in an arena of the caller's, with no transfer under way.
  virtual void read_all(float* arena) {
    fetch_weights();
    std::ranges::copy(host().weights, arena);
  }
  virtual void write_all(const float* arena) {
    std::copy_n(arena, host().weights.size(), host().weights.begin());
    store_weights();
  }

  virtual void reset_measures() = 0;
  /// The latest that have reached the host; with `wait`, those of every step.
  virtual Measures measures(bool wait) = 0;
  virtual StallClock& stall_clock() = 0;

  // The optimizer's state. A file that cannot be written or used is only a warning.
  virtual void reset_state() = 0;
  virtual void save_state(const std::string& /*path*/) {}
  /// Does nothing once steps have been taken, or if there is no such file.
  virtual void restore_state(const std::string& /*path*/) {}

  /// The tables that are exchanged by rows, with the rows of their last snapshot.
  virtual std::span<const sync::TableRows> tables() const { return {}; }
  /// Whether some row has changes that the center lacks.
  virtual bool owes_rows() const { return false; }
};

}  // namespace easgd::worker
