#pragma once

#include <string>

#include "easgd/base/time.h"

/// What a process's threads do for a while, in Chrome's trace format. Any thread may add to it.
namespace easgd::trace {

enum class Track { kSteps, kLoading, kExchange };

void start();
/// Stops, and writes what was recorded. A failure to write is a warning.
void finish(const std::string& path, const std::string& process_name);
bool is_on();

/// `name` must be a literal.
void add(Track track, const char* name, Instant begin, Instant end);

/// Adds its own lifetime. While no trace is on it costs one load.
class Span {
 public:
  Span(Track track, const char* name)
      : track_(track), name_(name), begin_(is_on() ? Clock::now() : Instant()) {}
  Span(const Span&) = delete;
  Span& operator=(const Span&) = delete;
  ~Span() {
    if (begin_ != Instant()) add(track_, name_, begin_, Clock::now());
  }

 private:
  Track track_;
  const char* name_;
  Instant begin_;
};

}  // namespace easgd::trace
