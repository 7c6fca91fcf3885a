#pragma once

#include <deque>
#include <vector>

#include "easgd/passes/data_cut.h"

namespace easgd::task {

/// The lease of a program that reads its own samples, by their indices.
class LeasedSamples final : public SampleQueue {
 public:
  explicit LeasedSamples(std::uint64_t samples) : samples_(samples) {}

  void restart(const DataCut& cut, std::uint64_t samples_behind) override;
  void queue(Interval positions) override;
  std::uint64_t length(std::uint32_t /*part*/, bool /*count*/) override { return samples_; }
  /// After a step.
  void consume(std::uint64_t count);

  /// What was read before the last of these is no longer this worker's.
  std::uint64_t restarts() const { return restarts_; }
  std::uint64_t seed() const { return seed_; }
  const std::deque<Interval>& queued() const { return queued_; }

 private:
  std::uint64_t samples_;
  std::uint64_t seed_ = 0;
  std::uint64_t restarts_ = 0;
  std::deque<Interval> queued_;
};

/// The samples at these positions. Each epoch has an order of its own, which takes no memory.
/// Checkpoints record positions, so the orders must never change.
std::vector<std::uint64_t> samples_at(Interval positions, std::uint64_t samples,
                                      std::uint64_t seed);

}  // namespace easgd::task
