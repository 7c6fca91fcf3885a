#pragma once

#include "worker/chief/run_store.h"

namespace easgd::worker {

/// The chief's copy of the center, with the work and the data that are in it. It begins as the last
/// checkpoint, and is what a restarted shard gets its state from. It uses a turn's channel 0.
class CenterCopy {
 public:
  enum class Parts { kCenter, kSlots, kBoth };

  /// Both must outlive it.
  CenterCopy(const Training& training, RunStore& store);

  /// Its work and its data. Their cut may be an earlier generation's.
  const Manifest& manifest() const { return manifest_; }
  /// For a generation that this chief opens from the copy.
  void open(const DataRecord& data);
  /// For one that is under way.
  void join(const protocol::JobDirective& directive);
  void note_first_loss(double loss);

  /// With the first weights, if it has no others.
  void fill();
  void seed(Turn& turn);
  /// Its frozen weights, to the shards that ask or from all.
  void lend_frozen(Turn& turn);
  void take_frozen(Turn& turn);
  /// Names them as they are now, for its checkpoints too.
  std::uint64_t hash_frozen();
  /// Gives new shards the algorithm's state and the rows of tables.
  void restore(Turn& turn);
  /// The view must have a current ledger, unless it pulls only the slots. `work` is the run's by
  /// now.
  void begin_pull(Turn& turn, Parts parts, const protocol::Work& work);
  /// False if a shard was left out, or has restarted.
  bool end_pull(const Turn& turn);

  /// Whether it has learnt more since its last checkpoint.
  bool is_unsaved() const { return is_unsaved_; }
  void note_saved();
  /// Takes back the work and the data since its last checkpoint, to which the rows of server
  /// tables are about to return. Its weights stay.
  void return_to_checkpoint();
  bool has_tables() const { return !tables_.empty(); }
  /// Whether so much of the algorithm's state is newer that a restarted shard would miss it.
  bool has_faded_slots(const Turn& turn) const;
  /// How many of its positions a set lacks.
  std::uint64_t beyond(const IntervalSet& positions) const;
  /// Tells shard 0 what it holds, if that has changed.
  void report(Turn& turn);

 private:
  /// The share of the slots that a shard would still hold.
  double slots_left(const CenterView& view) const;

  const Training& training_;
  RunStore& store_;
  std::vector<float*> slots_;
  std::vector<sync::TableRows> tables_;
  Manifest manifest_;
  Manifest saved_;
  std::uint64_t slots_step_;  ///< That the slots have decayed to.
  Instant next_slots_;
  bool was_pulled_ = false;
  bool is_unsaved_ = false;

  // The pull under way.
  Parts parts_ = Parts::kCenter;
  Instant pulled_at_;
  protocol::Work pulled_work_;
  std::shared_ptr<const protocol::Ledger> pulled_ledger_;
  std::uint64_t pulled_center_ = 0;

  protocol::Work earlier_;  ///< Than the generation.
  IntervalSet first_done_;  ///< In the generation's first weights, and so in every replica.
  IntervalSet saved_done_;  ///< In the last checkpoint, whose rows outlive this chief.
  protocol::Holdings holdings_;
  bool vouches_ = false;  ///< That the center has all that the copy does.
  bool has_news_ = true;
};

}  // namespace easgd::worker
