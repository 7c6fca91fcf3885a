#include "worker/worker_shell.h"

#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/metrics/trace.h"

namespace easgd::worker {

WorkerShell::WorkerShell(const Training& training, Replica& replica,
                         const std::optional<RunDirectory>& run, const TaskHooks& host,
                         const Loop& loop)
    : replica_(replica),
      should_stop_(host.should_stop),
      between_turns_(loop.between_turns),
      watch_(training.job(), run),
      worker_(
          training, replica,
          {loop.samples,
           [run, name = short_name(training.job().task),
            guest = FolderGuest(run ? run->path() : "")] {
             return run && guest.is_welcome() ? std::optional(run->optimizer_file(name))
                                              : std::nullopt;
           },
           [this] {
             return ExchangeSchedule::ProcessorTimes{processor_time(), client_->background_time()};
           },
           loop.shares.empty() ? std::span<const Interval>() : loop.shares.front(),
           static_cast<std::uint32_t>(std::max<std::size_t>(loop.shares.size(), 1)),
           loop.on_exchange, loop.rows}) {
  const Job& job = training.job();
  const protocol::Sender sender{static_cast<std::uint32_t>(job.roles.rank_of(job.task).value()),
                                fresh_id()};
  client_ = training.connect(sender, host.onlooker);
  if (loop.followers == nullptr) return;
  loop.followers->connect(sender.incarnation, job.servers().addresses);
  followers_.emplace(*loop.followers, replica.host());
}

template <class Machine>
void WorkerShell::run(const Machine& machine) {
  const auto told = [&](Turn& turn) {
    turn.stopping = should_stop_();
    if (followers_) followers_->amend(turn);
    const bool is_done = machine(turn);
    if (followers_) followers_->pass_on(turn, worker_.state());
    if (between_turns_ && !turn.view.transfers[Exchanger::kStateChannel].busy) between_turns_();
    return is_done;
  };
  if (client_->take_turn(told)) return;
  const trace::Span span(trace::Track::kSteps, "stall");
  replica_.stall_clock().count([&] { client_->drive(told); });
}

bool WorkerShell::running() {
  run([&](Turn& turn) { return worker_.advance(turn); });
  if (!worker_.may_step()) return false;
  if (!worker_.has_stepped()) replica_.stall_clock().reset();
  watch_.before_step(work());
  return true;
}

StepPlan WorkerShell::plan_step() {
  std::optional<StepPlan> plan;
  run([&](Turn& turn) { return (plan = worker_.plan_step(turn)).has_value(); });
  return *plan;
}

void WorkerShell::end_step() {
  Instant now;
  run([&](Turn& turn) {
    now = turn.now;
    return worker_.end_step(turn);
  });
  watch_.after_step(work(), worker_.period(), now);
}

void WorkerShell::read_center(float* arena) {
  worker_.read_center(arena);
  run([&](Turn& turn) { return worker_.advance(turn); });
}

ExitCode WorkerShell::finish(bool take_center) {
  run([&](Turn& turn) {
    worker_.finish(turn, take_center);
    return true;
  });
  run([&](Turn& turn) { return worker_.advance(turn); });
  client_->leave(worker_.state());
  const protocol::Outcome outcome = worker_.outcome().value_or(protocol::Outcome::kInterrupted);
  if (outcome == protocol::Outcome::kInterrupted) return stop_exit_code();
  if (outcome == protocol::Outcome::kFinished) return ExitCode::kFinished;
  throw Error(protocol::kJobFailed + client_->reason(), protocol::exit_code(outcome));
}

void WorkerShell::fail(const std::exception& failure) {
  if (worker_.has_left()) return;
  worker_.fail(failure);
  client_->leave(worker_.state(), failure.what());
}

}  // namespace easgd::worker
