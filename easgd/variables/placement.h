#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "easgd/variables.h"

namespace easgd {

enum class PlacementStrategy {
  kBalanced,    ///< Equal shares, cut across the borders of tensors.
  kRoundRobin,  ///< TensorFlow's `replica_device_setter`.
  kGreedy,      ///< TensorFlow's `GreedyLoadBalancingStrategy`.
};

struct PlacementPolicy {
  PlacementStrategy strategy = PlacementStrategy::kBalanced;
  /// For variables that have its axis and no partitioner of their own.
  std::optional<Partitioner> partitioner;
};

/// Elements of one variable that lie on one shard: `runs` runs of `run_length`, `stride` apart.
/// Only a cut along an inner axis makes more than one run.
struct Piece {
  std::size_t variable = 0;
  std::size_t shard = 0;
  std::size_t begin = 0;
  std::size_t run_length = 0;
  std::size_t runs = 1;
  std::size_t stride = 0;

  std::size_t size() const { return runs * run_length; }
  /// Where this piece's i-th element is in its variable.
  std::size_t position(std::size_t i) const {
    return begin + i / run_length * stride + i % run_length;
  }
};

struct TensorToPlace {
  Shape shape;
  std::optional<Partitioner> partitioner;
  std::size_t element_bytes = sizeof(float);
  bool is_table = false;  ///< It is cut only between rows.
};

/// Pieces that cover every element once, in the order of the tensors.
std::vector<Piece> place(const std::vector<TensorToPlace>& tensors, const PlacementPolicy& policy,
                         std::size_t shards);

/// The product of the sides.
std::size_t element_count(const Shape& shape);

}  // namespace easgd
