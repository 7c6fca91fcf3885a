#pragma once

#include <array>
#include <map>
#include <mutex>
#include <optional>
#include <string>

#include "easgd/base/time.h"

namespace easgd::cli {

/// The figures of `/metrics`. Any thread may use it.
class Meter {
 public:
  /// `took` is from the whole request to its answer; nothing if it was refused before that.
  void note_request(int status, std::optional<Duration> took);
  void note_batch(std::size_t rows);
  void note_model(std::optional<std::uint64_t> steps);
  void note_failed_load();

  /// In Prometheus's text format.
  std::string exposition();

 private:
  static constexpr std::array kBucketSeconds{0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025,
                                             0.05,    0.1,    0.25,  0.5,    1.0,   2.5,  10.0};

  std::mutex mutex_;
  std::map<int, std::uint64_t> requests_{{200, 0}};
  std::array<std::uint64_t, kBucketSeconds.size() + 1> buckets_{};
  double seconds_ = 0;
  std::uint64_t rows_ = 0;
  std::uint64_t batches_ = 0;
  std::uint64_t loads_ = 0;
  std::uint64_t failed_loads_ = 0;
  double loaded_at_ = 0;
  std::optional<std::uint64_t> steps_;
};

}  // namespace easgd::cli
