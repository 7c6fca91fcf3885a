#pragma once

#include <stdexcept>
#include <string>

namespace easgd {

/// What the programs exit with.
enum class ExitCode {
  kFinished = 0,
  kFailed = 1,  ///< A restart will not help.
  kBadInput = 2,
  kInterrupted = 130,
  kTerminated = 143,
  kPeerUnreachable = 200,  ///< A restart may help.
};

/// A failure whose message is meant for the user.
class Error : public std::runtime_error {
 public:
  explicit Error(const std::string& message, ExitCode code = ExitCode::kFailed)
      : std::runtime_error(message), code_(code) {}

  ExitCode code() const { return code_; }

 private:
  ExitCode code_;
};

/// Bad usage, config or data. The message names the place and the remedy.
class InputError : public Error {
 public:
  explicit InputError(const std::string& message) : Error(message, ExitCode::kBadInput) {}
};

}  // namespace easgd
