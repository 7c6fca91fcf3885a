#include "easgd/variables/shares.h"

#include <xxhash.h>

#include <algorithm>

namespace easgd {
namespace {

/// For each variable, where its cells start and the last ends. One that is cut along an inner axis
/// is one cell.
std::vector<std::vector<std::size_t>> cell_edges(const Layout& layout) {
  std::vector<std::vector<std::size_t>> edges;
  for (const Variable& variable : layout.variables()) edges.push_back({0, variable.size});
  for (std::size_t shard = 0; shard < layout.shard_count(); ++shard) {
    for (const Piece& piece : layout.pieces(shard)) {
      for (std::size_t at = 0; piece.runs == 1 && at < piece.size(); at += kCellSize) {
        if (piece.begin + at > 0) edges[piece.variable].push_back(piece.begin + at);
      }
    }
  }
  for (std::vector<std::size_t>& own : edges) std::ranges::sort(own);
  return edges;
}

}  // namespace

std::vector<Share> cut_shares(const Layout& layout, const std::vector<bool>& takes_part) {
  std::vector<Share> shares(takes_part.size());
  std::vector<std::size_t> exchanged;
  for (const bool takes : takes_part) exchanged.push_back(takes ? 0 : SIZE_MAX);
  std::vector<std::size_t> frozen = exchanged;
  const auto edges = cell_edges(layout);
  for (std::size_t variable = 0; variable < edges.size(); ++variable) {
    const std::vector<std::size_t>& own = edges[variable];
    std::vector<std::size_t>& loads = is_frozen(layout.variables()[variable]) ? frozen : exchanged;
    std::vector<std::size_t> cells(loads.size());
    std::vector<std::size_t> guessed = loads;
    for (std::size_t cell = 1; cell < own.size(); ++cell) {
      const auto least = std::ranges::min_element(guessed);
      *least += own[cell] - own[cell - 1];
      ++cells[least - guessed.begin()];
    }
    for (std::size_t process = 0, first = 0; process < cells.size(); first += cells[process++]) {
      shares[process].push_back({own[first], own[first + cells[process]]});
      loads[process] += shares[process].back().size();
    }
  }
  return shares;
}

std::uint64_t hash_of_cells(const Variable& variable, Interval part, const float* arena) {
  std::uint64_t sum = 0;
  for (std::size_t at = part.begin; at < part.end; at += kCellSize) {
    sum += XXH3_64bits_withSeed(variable.in(arena) + at,
                                std::min(kCellSize, part.end - at) * sizeof(float),
                                variable.offset + at);
  }
  return sum;
}

std::uint64_t hash_of_frozen(std::span<const Variable> variables, const float* arena) {
  std::uint64_t sum = 0;
  for (const Variable& variable : variables)
    sum += is_frozen(variable) ? hash_of_cells(variable, {0, variable.size}, arena) : 0;
  return sum;
}

}  // namespace easgd
