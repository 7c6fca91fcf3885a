#include "easgd/elastic_average_optimizer.h"

#include <fmt/core.h>

#include <algorithm>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/config/document.h"
#include "kernels/cpu/cpu_device.h"
#include "ps/server.h"
#include "task/duties.h"
#include "task/row_gradients.h"
#include "worker/training/member.h"

namespace easgd {
namespace {

Job job_of(const ElasticOptions& options) {
  Options config = Options::parse(options.config, "ElasticOptions::config");
  const auto set = [&](const char* key, const auto& value) {
    if (value) config::assign(config, fmt::format("elastic.{}={}", key, *value));
  };
  set("communication_period", options.communication_period);
  set("moving_rate", options.moving_rate);
  set("rho", options.rho);
  for (const char* key : {"model", "data", "plugins"}) {
    if (config.has(key))
      config.fail(key, "has no meaning in a program with a loop of its own; remove it");
  }
  Job job = make_own_job(config, find_cluster(config, {}, options.task), "worker");
  if (job.settings.train.epochs)
    config.section("train").fail("epochs", "needs the config's data; count in `steps`");
  if (job.task.job == "evaluator")
    throw InputError(
        "a program with its own loop cannot be the evaluator; remove that task, and score center() "
        "in a worker");
  return job;
}

worker::DeviceGroup guest_devices() {
  worker::DeviceGroup group;
  group.devices.push_back(kernels::cpu::make_guest_device());
  return group;
}

}  // namespace

/// The plan of a program that has its own model and data.
class GuestPlan final : public worker::Plan {
 public:
  GuestPlan(Job job, std::unique_ptr<Optimizer> inner, const VariableRegistry& variables)
      : Plan(std::move(job)) {
    if (!inner) throw InputError("ElasticAverageOptimizer needs an inner optimizer");
    if (variables.variables().empty())
      throw InputError("the registry has no variables; declare them first");
    complete(variables, std::move(inner), job_.config.section("optimizer"));
  }

  std::span<const float> first_center;

 private:
  void initialize(float* arena) override {
    std::copy(first_center.begin(), first_center.end(), arena);
  }
};

class ElasticAverageOptimizer::State {
 public:
  State(std::unique_ptr<Optimizer> inner, const VariableRegistry& variables,
        const ElasticOptions& options)
      : job(job_of(options)),
        plan(job, std::move(inner), variables),
        replica({.descent = &plan.descent(),
                 .arena_size = variables.arena_size(),
                 .keeps_center_copy = job.settings.elastic.pushes_changes()},
                guest_devices()),
        rows(variables.variables()) {
    if (options.catch_signals) catch_stop_signals();
    plan.first_center = replica.weights();
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;
  ~State() {
    if (member && !code) member->fail(Error("it was destroyed", ExitCode::kTerminated));
  }

  void start() {
    if (std::exchange(started, true)) return;
    if (job.task.job == "ps") {
      code = ps::run_server(job);
    } else if (job.task != job.roles.chief && job.is_over()) {
      code = ExitCode::kFinished;
    } else {
      duties.emplace(plan, std::nullopt);
      if (!job.roles.rank_of(job.task)) return finish();
      member.emplace(plan, replica, duties->run(),
                     worker::Member::Hooks{[this] { return duties->should_stop(); }});
    }
  }

  void finish() {
    if (code || !duties) return;
    code = ExitCode::kFailed;
    code = duties->finish(
        [&] { return member ? told([&] { return member->finish(true); }) : ExitCode::kFinished; });
    if (worker::Chief* chief = duties->chief()) {
      std::copy(chief->center().begin(), chief->center().end(), replica.weights().begin());
    }
  }

  /// Lets the job know of a failure before the caller does.
  template <class Call>
  std::invoke_result_t<Call> told(const Call& call) {
    try {
      return call();
    } catch (const std::exception& failure) {
      member->fail(failure);
      code = ExitCode::kFailed;
      may_step = false;
      throw;
    }
  }

  void require_running(const char* call) const {
    if (!may_step)
      throw Error(
          fmt::format("ElasticAverageOptimizer::{} must follow a `running` that said yes", call));
  }

  Job job;
  GuestPlan plan;
  worker::Replica replica;
  task::RowGradients rows;
  std::optional<task::Duties> duties;
  std::optional<worker::Member> member;
  bool started = false;
  bool may_step = false;
  std::optional<ExitCode> code;
};

ElasticAverageOptimizer::ElasticAverageOptimizer(std::unique_ptr<Optimizer> inner,
                                                 const VariableRegistry& variables,
                                                 const ElasticOptions& options)
    : state_(std::make_unique<State>(std::move(inner), variables, options)) {}

ElasticAverageOptimizer::~ElasticAverageOptimizer() = default;

std::span<float> ElasticAverageOptimizer::weights() { return state_->replica.weights(); }
std::span<float> ElasticAverageOptimizer::gradients() { return state_->replica.host_gradients(); }

std::span<const float> ElasticAverageOptimizer::slot(const std::string& name) {
  const std::vector<Slot>& slots = state_->replica.slots();
  for (std::size_t index = 0; index < slots.size(); ++index) {
    if (slots[index].name == name) return state_->replica.host_slot(index);
  }
  throw InputError(fmt::format("the inner optimizer has no slot \"{}\"", name));
}

bool ElasticAverageOptimizer::running() {
  State& state = *state_;
  state.start();
  return state.may_step =
             !state.code && state.member && state.told([&] { return state.member->may_step(); });
}

void ElasticAverageOptimizer::step(std::span<const RowGradient> rows) {
  State& state = *state_;
  state.require_running("step");
  const std::span<const GradientRows> sorted = state.rows.prepare(rows);
  state.replica.begin_step();
  state.told([&] { state.member->step(sorted); });
  state.may_step = false;
}

ExitCode ElasticAverageOptimizer::finish() {
  if (!state_->started) running();  // A worker with no step to take still has to be counted.
  state_->may_step = false;
  state_->finish();
  return state_->code.value_or(ExitCode::kFailed);
}

std::vector<float> ElasticAverageOptimizer::center() {
  State& state = *state_;
  if (!state.member || state.code)
    throw Error("ElasticAverageOptimizer::center needs a job that is running");
  std::vector<float> arena(weights().size());
  state.told([&] { state.member->pull_center(arena.data()); });
  return arena;
}

std::uint64_t ElasticAverageOptimizer::steps() const {
  return state_->member ? state_->member->work().steps : 0;
}
std::uint64_t ElasticAverageOptimizer::exchanges() const {
  return state_->member ? state_->member->work().exchanges : 0;
}
double ElasticAverageOptimizer::moving_rate() const { return state_->plan.moving_rate(); }
const Task& ElasticAverageOptimizer::task() const { return state_->job.task; }

bool ElasticAverageOptimizer::is_chief() const {
  return state_->duties ? state_->duties->chief() != nullptr
                        : state_->job.task == state_->job.roles.chief;
}

}  // namespace easgd
