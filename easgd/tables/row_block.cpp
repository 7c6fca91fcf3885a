#include "easgd/tables/row_block.h"
#include "kernels/widths.h"

#include <absl/container/flat_hash_map.h>

namespace easgd::tables {

struct DistinctRows::Index {
  absl::flat_hash_map<std::uint64_t, std::uint32_t> positions;
};

DistinctRows::DistinctRows(std::size_t row_width)
    : width(row_width), index_(std::make_unique<Index>()) {}
DistinctRows::DistinctRows(DistinctRows&&) noexcept = default;
DistinctRows& DistinctRows::operator=(DistinctRows&&) noexcept = default;
DistinctRows::~DistinctRows() = default;

void DistinctRows::clear() {
  const std::size_t size = index_->positions.size();
  index_->positions.clear();
  index_->positions.reserve(size + size / 4);
  ids.clear();
  gradients.clear();
  counts.clear();
}

void DistinctRows::add(std::span<const std::uint64_t> uses, std::span<std::uint32_t> positions) {
  for (std::size_t use = 0; use < uses.size(); ++use) {
    if (positions[use] == kNone) continue;
    const auto [entry, is_new] =
        index_->positions.try_emplace(uses[use], static_cast<std::uint32_t>(ids.size()));
    if (is_new) ids.push_back(uses[use]);
    positions[use] = entry->second;
  }
  rows.resize(ids.size() * width);
}

void DistinctRows::copy_ids(const DistinctRows& other) {
  ids.insert(ids.end(), other.ids.begin() + std::ssize(ids), other.ids.end());
  rows.resize(ids.size() * width);
}

void DistinctRows::add_gradients(std::span<const std::uint32_t> positions, const float* by_use) {
  gradients.resize(ids.size() * width);
  counts.resize(ids.size());
  kernels::with_width(width, [&](auto floats) {
    float* sums = gradients.data();
    for (const std::uint32_t position : positions) {
      if (position != kNone) {
        ++counts[position];
#pragma omp simd
        for (std::size_t i = 0; i < std::size_t{floats}; ++i)
          sums[position * floats + i] += by_use[i];
      }
      by_use += floats;
    }
  });
}

RowBlock::RowBlock(std::span<const ServerTable> specs) {
  for (const ServerTable& spec : specs) tables.emplace_back(spec.width);
}

void RowBlock::clear() {
  for (DistinctRows& table : tables) table.clear();
}

}  // namespace easgd::tables
