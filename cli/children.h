#pragma once

#include <sys/types.h>

#include <array>
#include <list>
#include <optional>
#include <string>
#include <vector>

#include "easgd/base/file.h"
#include "easgd/config/flags.h"

namespace easgd::cli {

/// The path of another of our programs, which lies beside this one. Throws Error.
std::string program_path(const std::string& program);

struct Launch {
  std::string name;
  std::vector<std::string> command;
  int socket = -1;                       ///< That it inherits, under the same number.
  std::vector<std::string> environment;  ///< `NAME=VALUE`, in place of ours.
  /// The user's own program, whose lines do not name it, and which may work on after the job.
  bool is_foreign = false;
  bool is_awaited = false;        ///< The job is not over before it has ended.
  bool prints_to_errors = false;  ///< Its standard output is taken for its standard error.
  std::optional<std::size_t> rank;
};

/// Replaces this process. Throws Error if it cannot.
[[noreturn]] void become(const Launch& launch);
/// The arguments that give another program those of these flags that were given.
std::vector<std::string> passed_on(const Flags& flags, const std::vector<Flag>& which);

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

  struct Line {
    std::string name;
    std::string text;
    bool is_error = false;  ///< It came by standard error.
  };

  Children();
  Children(const Children&) = delete;
  Children& operator=(const Children&) = delete;
  ~Children();

  void start(const Launch& launch);

  std::size_t size() const { return running_.size(); }
  void signal_all(int number) const;
  /// That those still running have used.
  double processor_ms() const;
  /// Those that have ended since the last call. `read_lines` then has their last words.
  std::vector<Exit> reap();
  /// Whole lines that any of them has written since the last call.
  std::vector<Line> read_lines();

 private:
  struct Output {
    Descriptor pipe;
    std::string partial_line;
  };

  struct Child {
    std::string name;
    pid_t id = 0;
    std::array<Output, 2> outputs;
  };

  void read_from(Child& child, bool to_the_end);

  std::list<Child> running_;
  std::vector<Line> lines_;
};

}  // namespace easgd::cli
