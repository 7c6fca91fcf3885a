#include "python/native/session.h"

#include <cmath>

#include "easgd/base/log.h"
#include "easgd/base/signals.h"

namespace easgd::python {
namespace {

/// Once, since a log cannot be renamed while an earlier session's threads may write to it.
void open_log(const Job& job) {
  [[maybe_unused]] static const bool named = (log::identify(short_name(job.task), true), true);
  if (const auto& folder = job.settings.run_dir)
    log::copy_to(RunDirectory(*folder).log_file(short_name(job.task)));
}

}  // namespace

Session::Session(const Job& job, const VariableRegistry& variables, nanobind::object replica,
                 Loop loop)
    : learning_rate_(NAN),
      training_(job, std::make_unique<task::ForeignOptimizer>(job, learning_rate_), variables,
                loop.samples, loop.server_tables),
      replica_(std::move(replica), variables.arena_size(), job.settings.elastic.sends_changes()),
      shares_(std::move(loop.shares)) {
  worker::WorkerShell::Loop own{.shares = shares_};
  if (!loop.channel.is_none()) own.followers = &channel_.emplace(loop.channel);
  if (loop.wants_reports)
    own.on_exchange = [this](const worker::ExchangeReport& each) { reports_.push_back(each); };
  embedded_ = std::make_unique<task::EmbeddedWorker>(training_, replica_, own);
  training_.threads = loop.threads;
  open_log(job);
  log::info("joining as a program of its own: " + training_.describe());
}

// A forked child has none of the threads, so it must neither wait for them nor leave the job.
Session::~Session() {
  if (::getpid() != owner_)
    static_cast<void>(embedded_.release());  // NOLINT(bugprone-unused-return-value)
}

task::EmbeddedWorker& Session::embedded() {
  if (::getpid() != owner_) throw Error("a forked process cannot use its parent's easgd worker");
  if (is_in_use_) throw Error("an easgd worker is for one thread at a time");
  return *embedded_;
}

// Python's own handlers wait until the call is over, or they would raise from inside a callback,
// halfway through an exchange. Our waits end by themselves on a stop signal.
template <class Call>
auto Session::without_gil(const Call& call) {
  embedded();
  const SharedStopSignals::Hold hold;
  if (PyErr_CheckSignals() != 0) throw nanobind::python_error();
  is_in_use_ = true;
  struct Done {
    bool& flag;
    ~Done() { flag = false; }
  } const done{is_in_use_};
  const nanobind::gil_scoped_release released;
  return call();
}

bool Session::running() {
  return without_gil([&] { return embedded_->running(); });
}

bool Session::step(double learning_rate) {
  learning_rate_ = learning_rate;
  return without_gil([&] {
    if (embedded_->may_step()) embedded_->step({});
    return embedded_->running();
  });
}

bool Session::look_ahead(std::uint64_t steps) {
  embedded().look_ahead(steps);
  return running();
}

void Session::add_losses(double loss, double accuracy, std::uint64_t batches) {
  replica_.add_loss(loss, accuracy, batches * training_.job().settings.train.samples_a_step());
}

int Session::finish() {
  const ExitCode code = without_gil([&] { return embedded_->finish(); });
  signals_.reset();
  return static_cast<int>(code);
}

void Session::abandon(const std::string& reason) {
  without_gil([&] { embedded_->abandon(Error(reason)); });
  signals_.reset();
}

void Session::pull_center(const Arena& arena) {
  if (arena.size() != replica_.host().weights.size())
    throw InputError("that is not an arena of this model");
  without_gil([&] { embedded_->pull_center(arena.data()); });
}

void Session::await_rows(task::EmbeddedRows::Fetch& fetch, bool may_turn) {
  without_gil([&] { embedded_->await_rows(fetch, may_turn); });
}

void Session::report(const Scalars& scores) {
  without_gil([&] { embedded_->report(scores); });
}

}  // namespace easgd::python
