#pragma once

#include <deque>
#include <optional>
#include <string>

#include "easgd/protocol/messages.h"

namespace easgd {

/// Follows shard 0's statuses, and tells how training has gone over the last seconds.
class Progress {
 public:
  /// Figures are averages over about `window`.
  explicit Progress(Duration window = std::chrono::seconds(2)) : window_(window) {}

  void observe(const protocol::Status& status);

  /// The whole run's work, earlier generations included.
  const protocol::Work& done() const { return done_; }
  double fraction() const;
  /// Whether there are figures yet.
  bool has_figures() const;
  double loss() const;
  double accuracy() const;
  double samples_per_second() const;
  /// The root mean square of those measured; NaN if there were none.
  double gradient_norm() const;
  /// The mean from a worker to the center; likewise.
  double distance() const;
  double stall_fraction() const;
  double bytes_per_second() const;
  /// Steps for each exchange.
  double period() const;
  bool has_budget() const { return total_steps_ < protocol::kNoBudget; }
  std::uint64_t total_steps() const { return total_steps_; }

  /// "loss 0.412  accuracy 85.2%  151,000 samples/s  0:03 left"
  std::string figures() const;
  /// The figures after "step 1200 of 4688".
  std::string line() const;

 private:
  double gain(double protocol::Work::*field) const { return done_.*field - past_.front().*field; }
  double gain(std::uint64_t protocol::Work::*field) const {
    return static_cast<double>(done_.*field - past_.front().*field);
  }

  Duration window_;
  std::uint32_t working_ = 1;
  std::uint64_t generation_ = 0;
  protocol::Work done_;
  std::uint64_t total_steps_ = 0;
  std::deque<protocol::Work> past_;
};

/// "1,234,567"
std::string with_commas(double number);
/// "1,200 steps"
std::string counted(std::size_t count, const char* noun);
/// "1:05"
std::string clock_time(double seconds);

}  // namespace easgd
