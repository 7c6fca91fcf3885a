#include "cli/supervisor.h"

#include <fmt/core.h>

#include <csignal>
#include <cstring>

#include "easgd/base/process.h"
#include "easgd/transport/sockets.h"

namespace easgd::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeToSave = 30s;

/// Asks shard 0 how the job goes, without taking part in it.
class Onlooker {
 public:
  explicit Onlooker(const Address& server) : connection_({server}) {}

  /// Takes a few milliseconds, and says whether there is news.
  bool poll() {
    if (const Instant now = Clock::now(); now >= next_question_) {
      connection_.send(0, protocol::Heartbeat{.sender = {protocol::kObserverRank}});
      next_question_ = now + 200ms;
    }
    connection_.wait(20ms);
    const auto answer = connection_.receive(0);
    const auto* status = answer ? std::get_if<protocol::Status>(&*answer) : nullptr;
    if (status != nullptr) progress_.observe(*status);
    return status != nullptr;
  }

  const Progress& progress() const { return progress_; }

 private:
  Connections connection_;
  Instant next_question_;
  Progress progress_;
};

bool was_stopped(const Children::Exit& exit) {
  return exit.signal == SIGINT || exit.signal == SIGTERM ||
         exit.code == static_cast<int>(ExitCode::kInterrupted) ||
         exit.code == static_cast<int>(ExitCode::kTerminated);
}

Verdict verdict_on(const Children::Exit& exit) {
  if (was_stopped(exit)) return {stop_exit_code()};
  if (exit.signal != 0) {
    // A kill comes from outside, so a restart may help; a crash would only recur.
    return {exit.signal == SIGKILL ? ExitCode::kPeerUnreachable : ExitCode::kFailed,
            fmt::format("{} was killed by signal {} ({}){}", exit.name, exit.signal,
                        ::strsignal(exit.signal),
                        exit.signal == SIGKILL ? ", perhaps for lack of memory" : "")};
  }
  const auto code = static_cast<ExitCode>(exit.code);
  const bool ours = code == ExitCode::kBadInput || code == ExitCode::kPeerUnreachable;
  return {ours ? code : ExitCode::kFailed,
          fmt::format("{} exited with code {}", exit.name, exit.code)};
}

}  // namespace

Verdict supervise(Children& children, const Address& first_server, Console& console) {
  Onlooker onlooker(first_server);
  Verdict verdict;
  std::optional<Instant> kill_at;
  bool cause_shown = false;  // Later errors only follow from the first.
  while (!children.empty()) {
    if (onlooker.poll() && !kill_at) console.show(onlooker.progress());
    const std::vector<Children::Exit> exits = children.reap();
    for (const std::string& line : children.read_lines()) {
      if (!cause_shown) console.complain(line);
      cause_shown = cause_shown || line.find(": error: ") != std::string::npos;
    }
    for (const Children::Exit& exit : exits) {
      if ((exit.code == 0 && exit.signal == 0) || !verdict.failure.empty()) continue;
      verdict = verdict_on(exit);
      cause_shown = cause_shown || !verdict.failure.empty();
    }
    if (!kill_at && (stop_requested() || verdict.code != ExitCode::kFinished)) {
      if (verdict.failure.empty()) console.say("Stopping and saving; Ctrl-C again stops at once.");
      children.signal_all(SIGTERM);
      kill_at = Clock::now() + kTimeToSave;
    }
    if (kill_at && Clock::now() > *kill_at) children.signal_all(SIGKILL);
  }
  verdict.done = onlooker.progress().done();
  return verdict;
}

}  // namespace easgd::cli
