#pragma once

#include <deque>
#include <memory>

#include "easgd/tables/row_block.h"
#include "easgd/tables/row_links.h"

namespace easgd::tables {

/// Fetches rows from the servers, and pushes their gradients there. Any call may throw as
/// `RowLinks` does.
class RowClient final : public RowSource {
 public:
  /// The gradients of a block, which stand for so many of the worker's steps.
  struct Push {
    const RowBlock* block = nullptr;
    std::uint64_t steps = 0;
    float rate_factor = 1;
  };

  /// If it `revises`, a push also brings the rows that its gradients were taken at.
  RowClient(const Servers& servers, const Setup& setup, RowLinks::Options options,
            bool revises = false);

  const std::vector<ServerTable>& tables() const { return tables_; }
  RowLinks& links() { return links_; }

  /// Forgets what is under way in any other generation.
  void join(std::uint64_t generation);
  /// The run's, which dates the rows that are pushed from now on.
  void set_step(std::uint64_t step) { step_ = step; }
  /// Starts a push and a fetch for training, either of which may be null. The fetched rows
  /// include the push. The pushed block may be reused at once.
  void trade(const Push& push, const std::shared_ptr<RowBlock>& fetched);
  /// Starts a fetch of rows as a model file would give them.
  void begin_reading(const std::shared_ptr<RowBlock>& block);
  void read(const std::shared_ptr<RowBlock>& block) override;
  /// The steps since the first push that some server has yet to answer.
  std::uint64_t unanswered_steps() const;

  /// Visits a table's rows on all servers, by rising key, with only their weights.
  void scan_weights(std::size_t table, const RecordVisitor& visit);

 private:
  /// A piece of a request: some of a table's ids, by their positions in its block.
  struct Part {
    protocol::RowPiece piece;
    const std::uint32_t* positions;
  };

  /// The positions of a block's ids, by table and then by server.
  struct Routes {
    std::vector<std::uint32_t> positions;
    std::vector<std::size_t> ends;
  };

  struct OpenPush {
    std::uint64_t steps = 0;
    std::size_t awaited = 0;
  };

  void route(const RowBlock& block, bool only_pushed, Routes& routes);
  void exchange(protocol::RowOperation operation, const Push& push,
                const std::shared_ptr<RowBlock>& fetched);
  void submit(std::size_t server, protocol::RowRequest request, const RowBlock* pushed,
              const std::shared_ptr<RowBlock>& fetched, const std::shared_ptr<Routes>& routes);

  std::vector<ServerTable> tables_;
  bool revises_;
  RowLinks links_;
  std::uint64_t step_ = 0;
  std::deque<OpenPush> pushes_;
  // Scratch.
  Routes pushed_routes_;
  std::vector<Part> parts_;
  std::vector<std::uint32_t> servers_of_ids_;
};

}  // namespace easgd::tables
