#pragma once

#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "easgd/error.h"

namespace easgd {

/// A record that is spoilt by itself, so that its reader can go on to the next.
class BadRecord : public InputError {
 public:
  using InputError::InputError;
};

/// Trouble that a record only brings to light. It names its file, and is never skipped.
class DamagedFile : public InputError {
 public:
  using InputError::InputError;
};

/// Counts the records that `on_error: skip` passes over, once each however often they are read, and
/// throws InputError when they are too many. Any thread may use it.
class BadRows {
 public:
  struct Count {
    std::uint64_t rows = 0;
    std::uint64_t bad = 0;
  };

  explicit BadRows(double most_share) : most_share_(most_share) {}

  double most_share() const { return most_share_; }
  /// Notes how far a reader has got. `problem` is its last record's, if that was bad.
  void note(const std::string& path, Count count, const std::string& problem = {});
  /// After all of these files have been read.
  void judge(const std::vector<std::string>& paths);
  Count count(const std::vector<std::string>& paths);

 private:
  struct File {
    Count count;
    std::string first_problem;
  };

  [[noreturn]] void fail(Count count, const std::string& example) const;

  double most_share_;
  std::mutex mutex_;
  std::map<std::string, File> files_;
  Count total_;
};

}  // namespace easgd
