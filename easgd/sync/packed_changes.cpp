#include "easgd/sync/packed_changes.h"

#include <algorithm>

#include "easgd/sync/transfer.h"

namespace easgd::sync {

std::optional<PackedChanges> PackedChanges::of(const ParameterGroup& group, const Layout& layout) {
  const auto packing = group.wire().up->packing();
  if (!group.worker.follows_moves || !packing || !has_few_bits(*packing)) return std::nullopt;
  PackedChanges made{*packing};
  for (std::size_t shard = 0; shard < layout.shard_count(); ++shard) {
    for (const Piece& piece : layout.pieces(shard)) {
      if (!std::ranges::binary_search(group.variables, piece.variable) || piece.size() == 0)
        continue;
      if (piece.runs > 1) return std::nullopt;
      made.runs.push_back(
          {piece.variable, layout.variables()[piece.variable].offset + piece.begin, piece.size()});
    }
  }
  std::ranges::sort(made.runs, {}, &Run::begin);
  for (Run& run : made.runs) {
    run.first_word = made.words;
    made.words += packed_words(*packing, run.count);
  }
  return made;
}

}  // namespace easgd::sync
