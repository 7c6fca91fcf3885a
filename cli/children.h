#pragma once

#include <sys/types.h>

#include <optional>
#include <string>
#include <vector>

#include "easgd/base/file.h"

namespace easgd::cli {

/// The path of another of our programs, which lies beside this one. Throws Error.
std::string program_path(const std::string& program);

/// Processes that cannot outlive their launcher. They get SIGTERM if it dies, and SIGKILL if this
/// is destroyed first. Use it from the main thread only, because the first of those follows the
/// thread that started them.
class Children {
 public:
  struct Exit {
    std::string name;
    int code = 0;    ///< Meaningful when there was no signal.
    int signal = 0;  ///< That killed it.
  };

  Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  /// Runs a program from this program's own folder. It inherits `socket` under the same number.
  void start(const std::string& name, const std::string& program,
             const std::vector<std::string>& arguments, int socket = -1);

  bool empty() const { return running_.empty(); }
  void signal_all(int number) const;
  /// Those that have ended since the last call.
  std::vector<Exit> reap();
  /// Whole lines that any of them has written since the last call.
  std::vector<std::string> read_lines();

 private:
  struct Child {
    std::string name;
    pid_t id;
  };

  std::vector<Child> running_;
  Descriptor output_;
  Descriptor output_for_children_;
  std::string partial_line_;
};

}  // namespace easgd::cli
