#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "easgd/tables/server_table.h"

namespace easgd::tables {

/// The distinct ids that some batches read from one table, with a row for each.
class DistinctRows {
 public:
  /// Marks a use with no id.
  static constexpr std::uint32_t kNone = 0xffffffff;

  explicit DistinctRows(std::size_t width);
  DistinctRows(DistinctRows&&) noexcept;
  DistinctRows& operator=(DistinctRows&&) noexcept;
  ~DistinctRows();

  /// Keeps its memory.
  void clear();
  /// Sets each of `positions` that is not `kNone` to that of the id at its index.
  void add(std::span<const std::uint64_t> uses, std::span<std::uint32_t> positions);
  /// In place of `add`, for a table that always has the same uses as the other.
  void copy_ids(const DistinctRows& other);
  /// Adds a row of gradients for each of `positions`.
  void add_gradients(std::span<const std::uint32_t> positions, const float* by_use);

  std::size_t width;
  std::vector<std::uint64_t> ids;
  std::vector<float> rows;
  // Empty until gradients are added.
  std::vector<float> gradients;
  std::vector<std::uint32_t> counts;

 private:
  struct Index;
  std::unique_ptr<Index> index_;
};

/// One for each server table. It is all that a worker holds of them.
struct RowBlock {
  explicit RowBlock(std::span<const ServerTable> specs);
  void clear();

  std::vector<DistinctRows> tables;
  std::size_t awaited = 0;  ///< Replies with rows that have yet to come.
};

/// Where a model that is scored or served finds its rows. An unknown id's is zeros.
class RowSource {
 public:
  virtual ~RowSource() = default;
  /// Fills in the rows of the block's ids. Throws Error.
  virtual void read(const std::shared_ptr<RowBlock>& block) = 0;
};

}  // namespace easgd::tables
