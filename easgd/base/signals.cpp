#include "easgd/base/signals.h"

#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <vector>

namespace easgd {
namespace {

std::atomic<int> stop_signal{0};

std::vector<int> stop_signals() {
  struct sigaction hang_up {};
  ::sigaction(SIGHUP, nullptr, &hang_up);
  if (hang_up.sa_handler == SIG_IGN) return {SIGINT, SIGTERM};  // Under nohup.
  return {SIGINT, SIGTERM, SIGHUP};
}

sigset_t stop_signal_set() {
  sigset_t stops;
  ::sigemptyset(&stops);
  for (const int number : stop_signals()) ::sigaddset(&stops, number);
  return stops;
}

void on_stop_signal(int number) {
  if (number == SIGINT && stop_signal == SIGINT) ::_exit(static_cast<int>(ExitCode::kInterrupted));
  if (stop_signal != SIGINT) stop_signal = number;
}

struct Sharing {
  std::atomic<int> users{0};
  pid_t owner = 0;
  std::array<struct sigaction, 2> theirs{};
  std::atomic<int> holds{0};
  std::atomic<int> held_signal{0};

  struct sigaction& their(int number) {
    return theirs.at(number == SIGINT ? 0 : 1);
  }
} sharing;

void call_their_handler(int number) {
  const struct sigaction& action = sharing.their(number);
  if ((action.sa_flags & SA_SIGINFO) == 0 && action.sa_handler != SIG_DFL)
    action.sa_handler(number);
}

void on_shared_signal(int number) {
  if (::getpid() != sharing.owner) {  // A forked child has no job to stop.
    ::sigaction(number, &sharing.their(number), nullptr);
    ::raise(number);
    return;
  }
  on_stop_signal(number);
  if (sharing.holds == 0) return call_their_handler(number);
  if (sharing.held_signal != SIGINT) sharing.held_signal = number;
}

}  // namespace

SharedStopSignals::SharedStopSignals() {
  if (sharing.users++ > 0) return;
  sharing.owner = ::getpid();
  for (const int number : {SIGINT, SIGTERM}) {
    ::sigaction(number, nullptr, &sharing.their(number));
    if (sharing.their(number).sa_handler == SIG_IGN) continue;
    struct sigaction ours {};
    ours.sa_handler = on_shared_signal;
    ::sigaction(number, &ours, nullptr);
  }
}

SharedStopSignals::~SharedStopSignals() {
  if (--sharing.users > 0) return;
  for (const int number : {SIGINT, SIGTERM}) {
    struct sigaction now {};
    ::sigaction(number, nullptr, &now);
    if (now.sa_handler == on_shared_signal) ::sigaction(number, &sharing.their(number), nullptr);
  }
  stop_signal = 0;
}

SharedStopSignals::Hold::Hold() { ++sharing.holds; }

SharedStopSignals::Hold::~Hold() {
  if (--sharing.holds > 0) return;
  if (const int number = sharing.held_signal.exchange(0)) call_their_handler(number);
}

void catch_stop_signals() {
  for (const int number : stop_signals()) {
    struct sigaction action {};
    action.sa_handler = on_stop_signal;
    action.sa_flags = SA_RESTART;
    ::sigaction(number, &action, nullptr);
  }
  // A reader of the log that went away must not cost the last checkpoint.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // A quota is then a failed write, as a full disk is.
}

void block_stop_signals() {
  const sigset_t stops = stop_signal_set();
  ::pthread_sigmask(SIG_BLOCK, &stops, nullptr);
}

ExitCode wait_for_stop_signal() {
  const sigset_t stops = stop_signal_set();
  int number = 0;
  ::sigwait(&stops, &number);
  on_stop_signal(number);
  return stop_exit_code();
}

bool stop_requested() { return stop_signal != 0; }

ExitCode stop_exit_code() {
  return stop_signal == SIGINT ? ExitCode::kInterrupted : ExitCode::kTerminated;
}

bool stop_is_for_the_job() { return stop_signal == SIGINT; }

}  // namespace easgd
