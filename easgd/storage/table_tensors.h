#pragma once

// In a model file a server table is two tensors: `NAME.ids`, of int64 by rising key, and
// `NAME.weight`, with a row for each.

#include "easgd/storage/safetensors.h"
#include "easgd/tables/row_block.h"

namespace easgd {

/// Like `save_tensors`, with the rows of any server tables too. It takes bounded memory, and for a
/// moment twice the disk. Throws Error.
void save_model(const std::string& path, Tensors tensors, Metadata metadata,
                std::span<const tables::ServerTable> specs, const tables::TableScan& scan);

/// One table's tensors, in a file that must outlive them.
struct TableTensors {
  Array ids;
  Array weight;

  /// Nothing if the file lacks either. Throws InputError if they do not suit the table.
  static std::optional<TableTensors> find(ArrayFile& file, const std::string& path,
                                          const tables::ServerTable& table);
  std::size_t rows() const { return static_cast<std::size_t>(ids.shape.front()); }
  // These leave none of the file resident.
  void read_ids(std::size_t first, std::span<std::uint64_t> out) const;
  void read_rows(std::size_t first, std::size_t count, float* out) const;
};

/// Finds rows in a model file, and holds only a small index of them. Any thread may read. Throws
/// InputError.
class ModelRows final : public tables::RowSource {
 public:
  ModelRows(const std::string& path, std::span<const tables::ServerTable> specs);

  void read(const std::shared_ptr<tables::RowBlock>& block) override;

 private:
  struct Table {
    TableTensors tensors;
    std::size_t page;                       ///< Ids that are read at once,
    std::vector<std::uint64_t> first_keys;  ///< and the first of each such page.
  };

  std::unique_ptr<ArrayFile> file_;
  std::vector<Table> tables_;
};

}  // namespace easgd
