#include "easgd/storage/chain_rows.h"

#include <algorithm>

namespace easgd {

struct ChainRows::Indexed {
  static constexpr std::size_t kPage = 32;  ///< Records that are read at once.

  explicit Indexed(const std::string& own_path) : path(own_path), file(own_path) {
    file.verify();
    std::string buffer;
    for (std::size_t table = 0; table < file.tables().size(); ++table) {
      std::vector<std::uint64_t>& keys = first_keys.emplace_back();
      for (std::size_t first = 0; first < file.count(tables::rows_of(table));) {
        const tables::Records records = file.read(tables::rows_of(table), first, buffer);
        for (std::size_t i = 0; i < records.size(); ++i, ++first) {
          if (first % kPage == 0) keys.push_back(tables::key_of(records[i].id));
        }
      }
    }
  }

  /// Null if it has none. Otherwise it lies in the buffer.
  const tables::Record* find(std::size_t table, std::uint64_t id, std::string& buffer) const {
    const std::vector<std::uint64_t>& keys = first_keys[table];
    const std::size_t after = std::ranges::upper_bound(keys, tables::key_of(id)) - keys.begin();
    if (after == 0) return nullptr;
    const tables::Records page =
        file.read(tables::rows_of(table), (after - 1) * kPage, buffer, kPage);
    for (std::size_t i = 0; i < page.size(); ++i) {
      if (page[i].id == id) return &page[i];
    }
    return nullptr;
  }

  std::string path;
  RowFile file;
  std::vector<std::vector<std::uint64_t>> first_keys;  ///< Of each table's pages.
};

ChainRows::ChainRows(const std::vector<std::string>& paths,
                     std::span<const tables::ServerTable> specs, const ChainRows* last) {
  for (const std::string& path : paths) {
    const std::size_t at = chain_.size();
    chain_.push_back(last != nullptr && at < last->chain_.size() && last->chain_[at]->path == path
                         ? last->chain_[at]
                         : std::make_shared<Indexed>(path));
  }
  const std::vector<tables::ServerTable>& stored = chain_.back()->file.tables();
  for (const tables::ServerTable& spec : specs) {
    const auto found = std::ranges::find(stored, spec.name, &tables::ServerTable::name);
    if (found == stored.end() || found->width != spec.width)
      throw InputError(paths.back() + " lacks the rows of " + spec.name);
    stored_tables_.push_back(found - stored.begin());
  }
}

void ChainRows::read(const std::shared_ptr<tables::RowBlock>& block) {
  const RowFile& newest = chain_.back()->file;
  std::string buffer;
  for (std::size_t index = 0; index < stored_tables_.size(); ++index) {
    const std::size_t table = stored_tables_[index];
    tables::DistinctRows& wanted = block->tables[index];
    std::ranges::fill(wanted.rows, 0.0F);
    for (std::size_t i = 0; i < wanted.ids.size(); ++i) {
      const tables::Record* record = nullptr;
      for (auto file = chain_.rbegin(); file != chain_.rend() && record == nullptr; ++file)
        record = (*file)->find(table, wanted.ids[i], buffer);
      if (record != nullptr && !newest.tables()[table].has_expired(*record, newest.step()))
        std::copy_n(record->values(), wanted.width, &wanted.rows[i * wanted.width]);
    }
  }
}

}  // namespace easgd
