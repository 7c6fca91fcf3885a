#pragma once

#include "easgd/storage/row_file.h"
#include "easgd/tables/row_block.h"

namespace easgd {

/// Finds rows in a checkpoint's chain of files, and holds only a small index of them. Any thread
/// may read. Throws InputError.
class ChainRows final : public tables::RowSource {
 public:
  /// It checks and indexes only the files that the `last` checkpoint's chain, if any, lacks.
  ChainRows(const std::vector<std::string>& paths, std::span<const tables::ServerTable> specs,
            const ChainRows* last);

  void read(const std::shared_ptr<tables::RowBlock>& block) override;

 private:
  struct Indexed;

  std::vector<std::shared_ptr<const Indexed>> chain_;
  std::vector<std::size_t> stored_tables_;  ///< For each of the model's.
};

}  // namespace easgd
