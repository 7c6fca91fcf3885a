#include "cli/supervisor.h"

#include <fmt/format.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <map>
#include <set>
#include <thread>

#include "cli/status_client.h"
#include "easgd/base/signals.h"

namespace easgd::cli {
namespace {

using namespace std::chrono_literals;

constexpr Duration kTimeToSave = 30s;
/// Server tables get more time, as for a slow disk.
constexpr double kRowBytesASecond = 50e6;
/// A signal to the whole job reaches the children and the launcher in any order.
constexpr Duration kRestartDelay = 200ms;

bool was_stopped(const Children::Exit& exit) {
  return exit.signal == SIGINT || exit.signal == SIGTERM ||
         exit.code == static_cast<int>(ExitCode::kInterrupted) ||
         exit.code == static_cast<int>(ExitCode::kTerminated);
}

/// The launcher of a group, such as torchrun, exits with 1 however its ranks have ended.
bool hides_cause(const Children::Exit& exit, bool is_group) {
  return is_group && exit.signal == 0 && exit.code == 1;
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

class Supervisor {
 public:
  Supervisor(const std::vector<Launch>& launches, int max_restarts, Console& console)
      : launches_(launches), max_restarts_(max_restarts), console_(console) {
    for (const Launch& launch : launches) {
      if (launch.is_awaited) awaited_.insert(launch.name);
      children_.start(launch);
    }
  }

  Verdict run(const Servers& first_server) {
    StatusClient status_client(first_server, std::ranges::any_of(launches_, &Launch::is_foreign));
    Progress progress;
    while (children_.size() > 0 || !due_.empty()) {
      if (const auto& status = status_client.statuses().front(); status_client.poll() && status) {
        progress.observe(*status);
        // At most, since any task may hold a shard.
        const auto all_rows = static_cast<double>(status->load.rows.bytes * launches_.size());
        time_to_save_ =
            std::max(time_to_save_, kTimeToSave + from_seconds(all_rows / kRowBytesASecond));
        for (const protocol::TrainerRecord& each : status->trainers) {
          if (each.processes > 1) groups_.insert(each.rank);
        }
        if (!kill_at_) console_.show(progress);
      }
      const std::vector<Children::Exit> exits = children_.reap();
      relay_lines();
      for (const Children::Exit& exit : exits) judge(exit);
      act();
    }
    verdict_.done = progress.done();
    // Then the task at fault has stayed to hear the end like the rest, and the reason names it.
    if (blames_a_witness_) {
      verdict_.failure = hearsay_.starts_with("/job:")
                             ? hearsay_.substr(0, hearsay_.find(": ")) + " could not go on"
                             : hearsay_;
    }
    return verdict_;
  }

 private:
  void relay_lines() {
    for (const Children::Line& line : children_.read_lines()) {
      const bool is_named =
          line.text.starts_with(line.name + ": ") || !launch_of(line.name).is_foreign;
      const std::string text = is_named ? line.text : line.name + ": " + line.text;
      const std::size_t hearsay = line.text.find(protocol::kJobFailed);
      if (line.is_error && hearsay != std::string::npos) {
        witnesses_.insert(line.name);
        hearsay_ = line.text.substr(hearsay + std::strlen(protocol::kJobFailed));
      }
      if (!line.is_error) console_.say(text);
      if (!line.is_error || cause_shown_) continue;
      console_.complain(text);
      cause_shown_ = line.text.starts_with(line.name + ": error: ");
    }
  }

  const Launch& launch_of(const std::string& name) const {
    return *std::find_if(launches_.begin(), launches_.end(),
                         [&](const Launch& each) { return each.name == name; });
  }

  void judge(const Children::Exit& exit) {
    const Launch& launch = launch_of(exit.name);
    if (exit.code == 0 && exit.signal == 0) {
      awaited_.erase(launch.name);
      finished_ = awaited_.empty();
      return;
    }
    const bool is_vague = hides_cause(exit, launch.rank && groups_.contains(*launch.rank));
    const Verdict own = is_vague && stop_requested() ? Verdict{stop_exit_code()} : verdict_on(exit);
    // Those that have only heard of a failure may well exit before the task that had it.
    const bool is_witness = witnesses_.erase(exit.name) > 0;
    if (blames_a_witness_ && !is_witness && !own.failure.empty() && exit.signal == 0) {
      verdict_.failure = own.failure;
      blames_a_witness_ = false;
    }
    if (finished_ || !verdict_.failure.empty()) return;
    const bool may_help =
        exit.signal != SIGINT &&
        (exit.signal != 0 || is_vague || exit.code > static_cast<int>(ExitCode::kInterrupted));
    if (may_help && !kill_at_ && !stop_requested() && restarts_[exit.name] < max_restarts_) {
      console_.complain(
          fmt::format("{}; restarting it ({} of {}).",
                      own.failure.empty() ? exit.name + " was terminated" : own.failure,
                      ++restarts_[exit.name], max_restarts_));
      due_.emplace(Clock::now() + kRestartDelay, &launch);
      cause_shown_ = false;
      return;
    }
    verdict_ = own;
    blames_a_witness_ = is_witness && !own.failure.empty();
    cause_shown_ = cause_shown_ || !own.failure.empty();
  }

  void act() {
    const bool stops = stop_requested() || verdict_.code != ExitCode::kFinished;
    if (!kill_at_ && (stops || finished_)) {
      if (!finished_ && verdict_.failure.empty())
        console_.say("Stopping and saving; Ctrl-C again stops at once.");
      cause_shown_ = cause_shown_ || finished_;  // What is left has nothing to do, or to say.
      due_.clear();
      children_.signal_all(SIGTERM);
      kill_at_ = Clock::now() + (finished_ ? 5s : time_to_save_);
    }
    if (kill_at_ && Clock::now() > *kill_at_) children_.signal_all(SIGKILL);
    for (; !due_.empty() && due_.begin()->first < Clock::now(); due_.erase(due_.begin()))
      children_.start(*due_.begin()->second);
  }

  const std::vector<Launch>& launches_;
  std::set<std::string> awaited_;  ///< The job has finished when these have.
  std::set<std::size_t> groups_;   ///< The ranks that have several processes.
  int max_restarts_;
  Console& console_;
  Children children_;
  std::map<std::string, int> restarts_;
  std::multimap<Instant, const Launch*> due_;
  Verdict verdict_;
  std::set<std::string> witnesses_;
  std::string hearsay_;
  bool blames_a_witness_ = false;
  bool finished_ = false;
  bool cause_shown_ = false;  ///< Later errors only follow from the first.
  Duration time_to_save_ = kTimeToSave;
  std::optional<Instant> kill_at_;
};

}  // namespace

ExitCode keep_running(const std::vector<Launch>& launches, int max_restarts,
                      const std::function<bool()>& tend) {
  catch_stop_signals();
  Children children;
  for (const Launch& launch : launches) children.start(launch);
  std::map<std::string, int> restarts;
  Verdict outcome;
  for (bool is_stopping = false; children.size() > 0; std::this_thread::sleep_for(50ms)) {
    if (stop_requested() && !std::exchange(is_stopping, true)) children.signal_all(SIGTERM);
    const std::vector<Children::Exit> exits = children.reap();
    for (const Children::Line& line : children.read_lines())
      fmt::print(line.is_error ? stderr : stdout, "{}\n", line.text);
    std::fflush(stdout);
    const bool is_group = tend && tend();
    for (const Children::Exit& exit : exits) {
      const bool is_vague = hides_cause(exit, is_group && exit.name == launches.front().name);
      const Verdict verdict = is_vague && stop_requested() ? Verdict{stop_exit_code()}
                              : is_vague || exit.signal != 0
                                  ? verdict_on(exit)
                                  : Verdict{static_cast<ExitCode>(exit.code)};
      if (!verdict.failure.empty() && !is_stopping && restarts[exit.name]++ < max_restarts) {
        fmt::print(stderr, "{}; restarting it\n", verdict.failure);
        children.start(*std::ranges::find(launches, exit.name, &Launch::name));
      } else if (outcome.code == ExitCode::kFinished) {
        outcome = verdict;
      }
    }
  }
  if (!outcome.failure.empty()) throw Error(outcome.failure, outcome.code);
  return outcome.code;
}

Verdict supervise(const std::vector<Launch>& launches, const Servers& first_server,
                  int max_restarts, Console& console) {
  return Supervisor(launches, max_restarts, console).run(first_server);
}

}  // namespace easgd::cli
