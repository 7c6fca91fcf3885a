#pragma once

#include "easgd/tables/row_client.h"

namespace easgd::worker {

/// A trainer's traffic with the server tables. Its steps count as delivered only once the servers
/// have answered their pushes. Any call may throw Error.
class ServerRows {
 public:
  using Block = std::shared_ptr<tables::RowBlock>;

  explicit ServerRows(std::unique_ptr<tables::RowClient> client) : client_(std::move(client)) {}

  tables::RowClient& client() { return *client_; }
  /// An empty one, whose memory is that of an earlier one if nobody has that any more.
  Block fresh_block();

  /// Takes note that a step has added its gradients to the block. They wait for `trade`.
  void hold(const Block& block, float rate_factor);
  /// Pushes what it holds, and starts to fetch a block's rows, which may be null.
  void trade(const Block& fetched);
  /// Whether the block's rows have come, after waiting a moment if they have not.
  bool await(const tables::RowBlock& block);
  /// Pushes what it holds. False if some push is still unanswered after a moment.
  bool flush();
  /// Forgets what it holds.
  void drop();
  /// The latest steps, whose gradients the servers may lack.
  std::uint64_t undelivered_steps() const { return held_steps_ + client_->unanswered_steps(); }

 private:
  std::unique_ptr<tables::RowClient> client_;
  std::vector<Block> blocks_;
  Block held_;
  std::uint64_t held_steps_ = 0;
  float rate_factor_ = 1;
};

}  // namespace easgd::worker
