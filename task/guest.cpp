#include "task/guest.h"

#include <algorithm>
#include <utility>

#include "easgd/base/process.h"
#include "easgd/cluster/scheduler.h"
#include "easgd/config/document.h"
#include "easgd/storage/safetensors.h"
#include "ps/server.h"

namespace easgd::task {

Job guest_job(Options config, const ClusterSpec& cluster, const std::optional<Task>& task) {
  if (const auto given = environment("EASGD_CONFIG")) {
    Options launchers =
        given->starts_with('{') ? Options::parse(*given, "EASGD_CONFIG") : config::load(*given);
    config::overlay(config.node(), launchers.node());
  }
  check_is_for_a_guest(config);
  ClusterDescription described = find_cluster(config, cluster, task);
  ask_scheduler({"worker"}, described);
  Job job = make_own_job(config, described, "worker");
  job.accepts_changes = environment("EASGD_RESUME") == "1";
  if (job.task.job == "evaluator") {
    throw InputError(
        "a program with its own loop cannot be the evaluator; remove that task, and score the "
        "center in a worker");
  }
  return job;
}

GuestPlan::GuestPlan(Job job, std::unique_ptr<Optimizer> inner, const VariableRegistry& variables)
    : Plan(std::move(job)) {
  if (!inner) throw InputError("ElasticAverageOptimizer needs an inner optimizer");
  if (variables.variables().empty())
    throw InputError("the registry has no variables; declare them first");
  complete(variables, std::move(inner), job_.config.section("optimizer"));
}

void GuestPlan::initialize(float* arena) {
  std::copy(first_center.begin(), first_center.end(), arena);
}

Guest::Guest(GuestPlan& plan, worker::Trainee& replica)
    : plan_(plan), replica_(replica), leads_(plan.job().task == plan.job().roles.chief) {
  plan.first_center = replica.weights();
}

template <class Call>
auto Guest::told(const Call& call) {
  try {
    return call();
  } catch (const std::exception& failure) {
    member_->fail(failure);
    code_ = ExitCode::kFailed;
    may_step_ = false;
    throw;
  }
}

void Guest::start() {
  if (std::exchange(started_, true)) return;
  const Job& job = plan_.job();
  if (job.task.job == "ps") {
    code_ = ps::run_server(job);
    return;
  }
  if (!leads_ && job.is_over()) {
    code_ = ExitCode::kFinished;
    load_tensors(RunDirectory(job.settings.run_dir.value_or("")).model_file(),
                 plan_.layout().variables(), replica_.weights().data());
    replica_.store_weights();
    return;
  }
  if (leads_) replica_.fetch_weights();
  duties_.emplace(plan_, std::nullopt);
  leads_ = duties_->chief() != nullptr;
  run_ = duties_->run();
  const auto rank = job.roles.rank_of(job.task);
  if (!rank) return static_cast<void>(finish());
  if (rank == 0) recorder_.emplace(plan_, run_);
  member_.emplace(plan_, replica_, run_,
                  worker::Member::Hooks{[this] { return duties_->should_stop(); }});
}

bool Guest::running() {
  start();
  return may_step_ = !code_ && member_ && told([&] { return member_->may_step(); });
}

void Guest::step(std::span<const GradientRows> rows) {
  told([&] { member_->step(rows); });
  may_step_ = false;
  pulled_at_.reset();
}

ExitCode Guest::finish() {
  if (!started_) running();  // A worker with no step to take still has to be counted.
  may_step_ = false;
  if (code_ || !duties_) return code_.value_or(ExitCode::kFailed);
  code_ = ExitCode::kFailed;
  code_ = duties_->finish(
      [&] { return member_ ? told([&] { return member_->finish(true); }) : ExitCode::kFinished; });
  if (worker::Chief* chief = duties_->chief()) {
    std::copy(chief->center().begin(), chief->center().end(), replica_.weights().begin());
    replica_.store_weights();
  }
  pulled_at_ = job_work();
  amend_summary();
  // The program may go on for long, or start another job in the same directory.
  last_work_ = own_work();
  member_.reset();
  duties_.reset();
  return *code_;
}

void Guest::abandon(const Error& cause) {
  if (member_ && !code_) member_->fail(cause);
  code_ = code_.value_or(cause.code());
  started_ = true;
  may_step_ = false;
  last_work_ = own_work();
  member_.reset();
  duties_.reset();
}

void Guest::pull_center(float* arena) {
  if (!member_ || code_) throw Error("the center can be read only while the job is running");
  told([&] { member_->pull_center(arena); });
  pulled_at_ = job_work();
}

protocol::Work Guest::job_work() {
  if (member_) progress_.observe(member_->status());
  return progress_.done();
}

void Guest::report(const Scalars& scores) {
  if (!recorder_) return;
  recorder_->publish(pulled_at_ ? *pulled_at_ : job_work(), last_scores_ = scores);
  if (code_) amend_summary();
}

void Guest::amend_summary() const {
  if (run_ && !last_scores_.empty()) easgd::amend_summary(run_->summary_file(), last_scores_);
}

}  // namespace easgd::task
