#pragma once

// Each server keeps a copy of the rows of the one before it, and a restarted server takes its own
// back from the next. These run on threads of their own.

#include <mutex>
#include <stop_token>
#include <thread>

#include "easgd/tables/row_links.h"
#include "ps/rows/partition.h"

namespace easgd::ps {

/// A server's way to one of its neighbours.
struct Neighbour {
  Servers server;
  std::uint64_t generation = 0;
  Duration lease{};
};

/// A copy of the previous server's rows, which follows them until it is destroyed.
class RowCopy {
 public:
  /// The setup must outlive it.
  RowCopy(const tables::Setup& setup, Neighbour previous);

  /// Answers a request to scan it.
  protocol::RowReply scan(const protocol::RowRequest& request);
  std::uint64_t bytes();
  /// Why it can no longer follow; empty while it does.
  std::string failure();

 private:
  void follow(tables::RowLinks& links, const std::stop_token& stop);

  const tables::Setup& setup_;
  std::mutex mutex_;
  std::unique_ptr<Partition> partition_;  ///< Null unless it is whole.
  std::uint64_t client_ = 0;
  std::string failure_;
  std::jthread thread_;
};

struct Refill {
  std::unique_ptr<Partition> partition;  ///< Null if the next server has no whole copy.
  std::uint64_t follower = 0;
};

/// Waits for the next server however long it is away. Throws Error once it is stopped.
Refill take_rows_back(const tables::Setup& setup, const Neighbour& next,
                      const std::stop_token& stop);

}  // namespace easgd::ps
