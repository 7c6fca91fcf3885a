#pragma once

#include <optional>
#include <span>

#include "easgd/sync/table_rows.h"
#include "ps/move_log.h"

namespace easgd::ps {

/// One shard's part of the center variables, and the state that algorithms keep beside it.
class Center {
 public:
  /// Zeros, which take no memory until they are written. Throws std::bad_alloc.
  explicit Center(std::size_t size = 0) : values_(sync::zeros<float>(size)), size_(size) {}

  /// How a request and its reply are encoded. Nothing if it is malformed. The rest take only
  /// requests that are not.
  std::optional<sync::Wire> wire_of(const protocol::Request& request) const;

  /// Makes the chunk the mean of this payload and of the `earlier` ones.
  void seed(const protocol::Request& request, std::size_t earlier);
  /// Bit for bit.
  void store(const protocol::Request& request);
  /// A trainer that `adopts` the center gets it as the others know it.
  protocol::Payload pull(const protocol::Request& request, bool adopts);
  /// A slot gains what is restored, once, since it may have gathered more meanwhile.
  void restore(const protocol::Request& request);
  /// Serves exchanges of one chunk by the first one's method, and turns each payload into its
  /// reply. `periods` and `trainers` are for the rows of tables. False if they were dropped.
  bool exchange(std::span<protocol::Request* const> group, bool late, double periods,
                std::uint32_t trainers);

  // For rounds that the clock closes.
  static bool is_clocked(const protocol::Request& request);
  bool has_seen_last_move(const protocol::Request& exchange);
  /// Moves a chunk by these shares of its changes. Unless they are late, that closes a round.
  void take_changes(std::span<protocol::Request* const> group, std::span<const float> shares,
                    bool late);
  /// Afterwards, fills in what brings the sender up to date.
  void answer(const protocol::Request& exchange, protocol::Reply& reply);

  /// Root mean squares: of an exchange's update, and of the weights that it would move.
  double update_size(const protocol::Request& exchange) const;
  double size_under(const protocol::Request& exchange) const;
  void expect_restores(bool expects) { rows_.expect_restores(expects); }
  std::uint64_t next_row_stamp(std::uint64_t run_step) { return rows_.next_stamp(run_step); }

  std::span<const float> values() const { return {values_.get(), size_}; }

 private:
  /// The center's values for an empty name.
  float* array(const std::string& slot);
  void serve(const protocol::Request& first, std::span<sync::Contribution> contributions,
             bool late);
  MoveLog& log_of(const protocol::Request& exchange);

  std::shared_ptr<float> values_;
  std::size_t size_;
  std::map<std::string, std::shared_ptr<float>> slots_;
  std::map<std::string, IntervalSet> restored_;  ///< By slot.
  sync::RowLedger rows_;
  std::map<std::uint64_t, MoveLog> logs_;  ///< By offset. They never overlap.
};

}  // namespace easgd::ps
