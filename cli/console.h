#pragma once

#include <string>

#include "easgd/base/time.h"
#include "easgd/metrics/progress.h"

namespace easgd::cli {

/// A job's progress on standard output: a bar on a terminal, and a line now and then elsewhere.
class Console {
 public:
  Console();

  void show(const Progress& progress);
  /// Only on a terminal. Without a fraction, as NaN, only the figures.
  void show_bar(double fraction, const std::string& figures);
  /// A line that stays, above the bar.
  void say(const std::string& line);
  /// The same, on standard error.
  void complain(const std::string& line);

 private:
  void erase_bar();

  bool terminal_;
  bool bar_shown_ = false;
  Instant next_line_;
  Duration line_interval_ = std::chrono::seconds(1);
};

}  // namespace easgd::cli
