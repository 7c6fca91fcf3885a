#pragma once

// The processes of one worker each exchange a share of the weights. Workers with any number of
// processes must cut the same chunks, so shares are made of cells, which no chunk crosses.

#include <span>
#include <vector>

#include "easgd/passes/interval_set.h"
#include "easgd/variables/layout.h"

namespace easgd {

/// Each piece is cut into cells of so many weights, from its start.
inline constexpr std::size_t kCellSize = std::size_t{1} << 20U;

/// For each variable, the weights that one process exchanges.
using Share = std::vector<Interval>;

/// About equal shares, one for each process that `takes_part` and an empty one for each other. They
/// follow one another within a variable, as the shards of FSDP do.
std::vector<Share> cut_shares(const Layout& layout, const std::vector<bool>& takes_part);

/// Of whole cells of a frozen variable. The sum over all of them names a job's frozen weights,
/// however they are shared.
std::uint64_t hash_of_cells(const Variable& variable, Interval part, const float* arena);
/// That sum, which is 0 without frozen variables.
std::uint64_t hash_of_frozen(std::span<const Variable> variables, const float* arena);

}  // namespace easgd
