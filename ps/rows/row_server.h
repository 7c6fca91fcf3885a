#pragma once

#include <functional>
#include <optional>

#include "ps/rows/push_judge.h"
#include "ps/rows/row_trainer.h"

namespace easgd::ps {

/// Makes the optimizer that a config section, given as JSON, names. Throws InputError.
using OptimizerMaker = std::function<std::unique_ptr<Optimizer>(const std::string&)>;

/// Answers requests about a server's own rows. It has no socket, thread or clock.
class RowServer {
 public:
  /// The setup must outlive it. Throws InputError if an optimizer is not as the setup has it.
  RowServer(const tables::Setup& setup, const OptimizerMaker& make_optimizer,
            std::uint64_t incarnation);

  protocol::RowState state() const;
  /// Ends `kFilling`: with the rows of the copy that `follower` keeps, or with null if there is
  /// none.
  void fill(std::unique_ptr<Partition> partition, std::uint64_t follower, Instant now);

  /// Any operation but a scan of the copy. What an optimizer throws, and std::bad_alloc, pass.
  protocol::RowReply answer(const protocol::RowRequest& request, Instant now);
  /// Call it many times a second.
  void tick(Instant now);
  protocol::RowLoad load() const;
  /// Those since the last call.
  std::vector<std::string> take_warnings() { return std::exchange(warnings_, {}); }

 private:
  using Outcome = protocol::RowReply::Outcome;

  Outcome carry_out(const protocol::RowRequest& request, Instant now, protocol::RowReply& reply);
  Outcome restore(const protocol::RowRequest& request, Instant now);
  Outcome trade(const protocol::RowRequest& request, Instant now, protocol::RowReply& reply);
  void apply_pushes(const protocol::RowRequest& request, Instant now);
  std::size_t words_of(protocol::RowPiece piece) const;

  const tables::Setup& setup_;
  std::uint64_t incarnation_;
  std::deque<RowTrainer> trainers_;
  std::unique_ptr<Partition> partition_;  ///< Null while it is filling.
  std::optional<ChangeLog> log_;          ///< Set once that is whole.
  PushJudge judge_;
  std::uint64_t bad_pushes_ = 0;
  std::vector<std::string> warnings_;
};

}  // namespace easgd::ps
