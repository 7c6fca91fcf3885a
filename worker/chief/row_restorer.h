#pragma once

#include <deque>
#include <optional>

#include "easgd/storage/row_file.h"
#include "easgd/tables/row_links.h"

namespace easgd::worker {

/// Streams stored rows to the servers that are empty, whatever number of servers wrote them.
/// Every call may throw as `RowLinks` does, or InputError.
class RowRestorer {
 public:
  /// `empty` has the incarnation of each server that is to be filled. The others must outlive it.
  RowRestorer(tables::RowLinks& links, std::span<const tables::ServerTable> specs,
              std::vector<std::optional<std::uint64_t>> empty);

  /// A checkpoint's. A table or a slot that it lacks starts afresh.
  void send_chain(const std::deque<RowFile>& chain);
  /// Those of the tables that a model file has.
  void send_model(const std::string& path);
  void finish();

 private:
  /// Room for a record on its way to the id's server; null if that is not being filled.
  tables::Record* add(std::uint32_t section, std::uint64_t id);
  void send(std::size_t server, bool is_last = false);
  /// Waits until all has arrived, so that nothing later can be overtaken by a repeat.
  void flush();

  tables::RowLinks& links_;
  std::span<const tables::ServerTable> specs_;
  std::vector<std::optional<std::uint64_t>> empty_;
  std::uint64_t step_ = 0;
  std::uint32_t section_ = 0;
  std::size_t record_bytes_ = sizeof(tables::Record);
  std::vector<std::string> waiting_;  ///< Records of that section, by server.
};

}  // namespace easgd::worker
