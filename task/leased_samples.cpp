#include "task/leased_samples.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "easgd/base/random.h"

namespace easgd::task {
namespace {

/// A Feistel network over the next power of four, applied until it gives an index below `count`.
std::uint64_t shuffled(std::uint64_t index, std::uint64_t count, std::uint64_t key) {
  constexpr std::uint64_t kRounds = 8;
  const auto half = static_cast<unsigned>(std::bit_width(count) + 1) / 2;
  const std::uint64_t mask = (std::uint64_t{1} << half) - 1;
  for (bool is_first = true; std::exchange(is_first, false) || index >= count;) {
    std::uint64_t left = index >> half;
    std::uint64_t right = index & mask;
    for (std::uint64_t round = 0; round < kRounds; ++round)
      left = std::exchange(right, left ^ (Random(key, right * kRounds + round).next() & mask));
    index = left << half | right;
  }
  return index;
}

}  // namespace

void LeasedSamples::restart(const DataCut& cut, std::uint64_t /*samples_behind*/) {
  seed_ = cut.seed;
  ++restarts_;
  queued_.clear();
}

void LeasedSamples::queue(Interval positions) {
  if (queued_.empty() || queued_.back().end != positions.begin) return queued_.push_back(positions);
  queued_.back().end = positions.end;
}

void LeasedSamples::consume(std::uint64_t count) {
  while (count > 0 && !queued_.empty()) {
    const std::uint64_t size = std::min(count, queued_.front().size());
    count -= size;
    queued_.front().begin += size;
    if (queued_.front().size() == 0) queued_.pop_front();
  }
}

std::vector<std::uint64_t> samples_at(Interval positions, std::uint64_t samples,
                                      std::uint64_t seed) {
  std::vector<std::uint64_t> indices;
  for (std::uint64_t at = positions.begin; at < positions.end; ++at)
    indices.push_back(shuffled(at % samples, samples, Random(seed, at / samples).next()));
  return indices;
}

}  // namespace easgd::task
