#pragma once

#include <future>

#include "ps/rows/row_copy.h"
#include "ps/rows/row_server.h"

namespace easgd::ps {

struct RowServiceOptions {
  OptimizerMaker make_optimizer;   ///< If it is empty, only the built-in ones are known.
  std::vector<Address> addresses;  ///< Of all servers, if this one knows them.
  std::uint64_t max_bytes = ~std::uint64_t{0};
};

/// A server's part in the job's server tables: its own rows, and its copy of another's. It holds
/// nothing until a client describes the tables, and starts anew with each generation.
class RowService {
 public:
  struct Place {
    std::uint32_t index = 0;
    std::uint64_t incarnation = 0;
    Duration lease{};
    Secret secret;
  };

  RowService(RowServiceOptions options, Place place);
  RowService(const RowService&) = delete;
  RowService& operator=(const RowService&) = delete;
  ~RowService();

  /// Call it with the shard's, whenever that may have changed.
  void follow(std::uint64_t generation);
  /// Nothing that a peer sends makes it throw.
  protocol::RowReply answer(const protocol::RowRequest& request, Instant now);
  /// Call it many times a second.
  void tick(Instant now);
  protocol::RowLoad load() const;
  std::vector<std::string> take_warnings();

 private:
  struct Tables;

  void set_up(const std::string& setup, Instant now);
  void take_refill(Instant now);
  /// Runs it, unless it has failed before, and keeps the reason if it throws.
  void guard(const std::function<void()>& work);

  RowServiceOptions options_;
  Place place_;
  std::uint64_t generation_ = 0;
  std::unique_ptr<Tables> tables_;
  protocol::RowLoad load_;  ///< As of the last tick.
  std::string failure_;
};

}  // namespace easgd::ps
