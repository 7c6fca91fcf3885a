#pragma once

#include <map>
#include <string>

#include "easgd/client/turn.h"

namespace easgd::worker {

/// What is wrong with a job that goes on. An alarm shows in the log, in `easgd status` while it
/// stands, and in the summary.
class Alarms {
 public:
  enum class Kind {
    kCheckpoint,
    kDirectory,
    kUnreachableData,
    kData,
    kUnreadData,
    kUnevenData,
    kOutliers,
    kRows,
    kCenter,
    kPinned,
    kBudget
  };

  /// It is logged unless it already stands in these words.
  void raise(Turn& turn, Kind kind, const std::string& text);
  /// It stays in the summary, unless its cause has left no harm.
  void clear(Kind kind, bool was_harmless = false);
  bool stands(Kind kind) const { return standing_.contains(kind); }

  std::string standing() const { return joined(standing_); }
  std::string raised() const { return joined(raised_); }

 private:
  static std::string joined(const std::map<Kind, std::string>& texts);

  std::map<Kind, std::string> standing_;
  std::map<Kind, std::string> raised_;
};

}  // namespace easgd::worker
