#pragma once

#include <unistd.h>

#include <atomic>
#include <optional>
#include <utility>

#include "easgd/base/signals.h"
#include "python/native/group.h"
#include "task/embedded_worker.h"

namespace easgd::python {

/// A Python program's part in a job. It lets go of the GIL in every call that may wait.
class Session {
 public:
  struct Loop {
    int threads = 1;            ///< 0 if the steps run on a GPU.
    std::uint64_t samples = 0;  ///< That the job deals out, if any.
    bool wants_reports = false;
    std::vector<Share> shares;  ///< Of each process, if there are several.
    nanobind::object channel;   ///< None unless they share the exchanges.
    std::vector<tables::ServerTable> server_tables;
  };

  Session(const Job& job, const VariableRegistry& variables, nanobind::object replica, Loop loop);

  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session();

  bool running();
  /// Follows a step of the program's own optimizer, and says whether to take another.
  bool step(double learning_rate);
  /// Like `running`, for a program that would like to read the samples of so many steps.
  bool look_ahead(std::uint64_t steps);
  /// Those since the last call.
  std::vector<worker::ExchangeReport> take_reports() { return std::exchange(reports_, {}); }
  /// The means of so many batches.
  void add_losses(double loss, double accuracy, std::uint64_t batches);
  int finish();
  void abandon(const std::string& reason);
  void pull_center(const Arena& arena);
  void report(const Scalars& scores);
  void await_rows(task::EmbeddedRows::Fetch& fetch, bool may_turn);

  task::EmbeddedWorker& embedded();
  task::EmbeddedTraining& training() { return training_; }

 private:
  template <class Call>
  auto without_gil(const Call& call);

  std::optional<SharedStopSignals> signals_{std::in_place};
  std::atomic<double> learning_rate_;
  task::EmbeddedTraining training_;
  LentReplica replica_;
  std::vector<Share> shares_;
  std::optional<LentChannel> channel_;
  std::vector<worker::ExchangeReport> reports_;
  std::unique_ptr<task::EmbeddedWorker> embedded_;
  pid_t owner_ = ::getpid();
  bool is_in_use_ = false;
};

}  // namespace easgd::python
