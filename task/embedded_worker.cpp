#include "task/embedded_worker.h"

#include <utility>

#include "easgd/base/appended_file.h"
#include "easgd/base/host_arena.h"
#include "easgd/base/log.h"
#include "easgd/base/signals.h"
#include "easgd/storage/safetensors.h"
#include "ps/server.h"

namespace easgd::task {

EmbeddedWorker::EmbeddedWorker(EmbeddedTraining& training, worker::Replica& replica,
                               worker::WorkerShell::Loop loop)
    : training_(training),
      replica_(replica),
      loop_(std::move(loop)),
      lease_(training.samples()),
      rows_(training),
      leads_(training.job().task == training.job().roles.chief) {
  if (training.has_data()) loop_.samples = &lease_;
  loop_.between_turns = [this] { training_.serve_first_weights(); };
}

template <class Call>
auto EmbeddedWorker::told(const Call& call) {
  try {
    return call();
  } catch (const std::exception& failure) {
    worker_->fail(failure);
    code_ = ExitCode::kFailed;
    may_step_ = false;
    throw;
  }
}

void EmbeddedWorker::start() {
  if (std::exchange(started_, true)) return;
  const Job& job = training_.job();
  if (job.task.job == "ps") {
    code_ = ps::run_server(job);
    return;
  }
  const EndWatch end_watch(job);
  if (!leads_ && job.is_over()) {
    code_ = ExitCode::kFinished;
    return load_model();
  }
  // Any task with the run directory may have to open the job, if its chief dies first.
  training_.lend(&replica_);
  services_.emplace(training_, end_watch, std::nullopt);
  leads_ = services_->is_chief();
  run_ = services_->run();
  if (run_) guest_.emplace(run_->path()).is_welcome();
  const auto rank = job.roles.rank_of(job.task);
  if (!rank) return static_cast<void>(finish());
  if (rank == 0) recorder_.emplace(training_, run_);
  loop_.rows = rows_.connect(static_cast<std::uint32_t>(*rank));
  worker_.emplace(training_, replica_, run_, services_->hooks(), loop_);
}

void EmbeddedWorker::load_model() {
  const HostArena model(training_.layout().arena_size());
  load_tensors({RunDirectory(training_.job().settings.run_dir.value_or("")).model_file()},
               training_.layout().variables(), model.values().data(), training_.extras());
  replica_.write_all(model.values().data());
}

void EmbeddedWorker::check_frozen() {
  const std::uint64_t joined_with = worker_->frozen_hash();
  if (joined_with == 0 || replica_.hash_frozen(training_.layout().variables()) == joined_with)
    return;
  log::warning(
      "this program has changed frozen weights, but the job's model keeps their first values; to "
      "exchange them, pass trade_frozen=True or give them another policy");
}

void EmbeddedWorker::look_ahead(std::uint64_t steps) {
  if (worker_) worker_->look_ahead(steps);
}

bool EmbeddedWorker::running() {
  start();
  return may_step_ = !code_ && worker_ && told([&] { return worker_->running(); });
}

void EmbeddedWorker::await_rows(EmbeddedRows::Fetch& fetch, bool may_turn) {
  while (!rows_.await(fetch)) {
    if (may_turn && may_step_) {
      running();
    } else if (stop_requested()) {
      throw Error("stopped while waiting for rows", stop_exit_code());
    } else {
      rows_.follow(worker_->status().generation);
    }
  }
}

void EmbeddedWorker::step(std::span<const GradientRows> rows) {
  told([&] {
    replica_.step(worker_->plan_step(), rows);
    worker_->end_step();
  });
  lease_.consume(training_.job().settings.train.samples_a_step());
  may_step_ = false;
  pulled_at_.reset();
}

ExitCode EmbeddedWorker::finish() {
  const std::shared_ptr<void> flush(nullptr, [](void* /*unused*/) { AppendedFile::flush_all(); });
  if (!started_) running();  // A worker with no step to take still has to be counted.
  may_step_ = false;
  if (code_ || !services_) return code_.value_or(ExitCode::kFailed);
  code_ = ExitCode::kFailed;
  code_ = services_->finish([&] {
    const std::shared_ptr<void> at_exit(nullptr,
                                        [&](void* /*unused*/) { training_.lend(nullptr); });
    if (!worker_) return ExitCode::kFinished;
    return told([&] {
      check_frozen();
      return worker_->finish(true);
    });
  });
  const float* center = services_->center();
  // A chief that does not train, and has lost its place, has no other source of the result.
  if (services_->was_outrun() || (center == nullptr && !worker_ && code_ == ExitCode::kFinished)) {
    load_model();
  } else if (center != nullptr) {
    replica_.write_all(center);
  }
  pulled_at_ = job_work();
  amend_summary();
  // The program may go on for long, or start another job in the same directory.
  last_work_ = own_work();
  worker_.reset();
  rows_.end();
  services_.reset();
  return *code_;
}

void EmbeddedWorker::abandon(const Error& cause) {
  training_.lend(nullptr);
  if (worker_ && !code_) worker_->fail(cause);
  if (services_) services_->save_and_stop(cause.what());
  code_ = code_.value_or(cause.code());
  started_ = true;
  may_step_ = false;
  last_work_ = own_work();
  worker_.reset();
  rows_.end();
  services_.reset();
}

void EmbeddedWorker::pull_center(float* arena) {
  if (!worker_ || code_) throw Error("the center can be read only while the job is running");
  told([&] { worker_->read_center(arena); });
  pulled_at_ = job_work();
}

protocol::Work EmbeddedWorker::job_work() {
  if (worker_) progress_.observe(worker_->status());
  return progress_.done();
}

void EmbeddedWorker::report(const Scalars& scores) {
  if (!recorder_) return;
  recorder_->publish(pulled_at_ ? *pulled_at_ : job_work(), last_scores_ = scores);
  if (code_) amend_summary();
}

void EmbeddedWorker::amend_summary() const {
  if (run_ && !last_scores_.empty() && guest_->is_welcome())
    easgd::amend_summary(run_->summary_file(), last_scores_);
}

}  // namespace easgd::task
