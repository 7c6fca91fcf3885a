#include "easgd/elastic_average_optimizer.h"

#include <fmt/format.h>

#include "easgd/base/signals.h"
#include "easgd/config/document.h"
#include "kernels/cpu/cpu_device.h"
#include "task/embedded_worker.h"
#include "task/row_gradients.h"
#include "worker/native/native_replica.h"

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
  return task::embedded_job(config, {}, options.task);
}

worker::DeviceGroup host_devices() {
  worker::DeviceGroup group;
  group.devices.push_back(kernels::cpu::make_embedded_device());
  return group;
}

}  // namespace

class ElasticAverageOptimizer::State {
 public:
  State(std::unique_ptr<Optimizer> inner, const VariableRegistry& variables,
        const ElasticOptions& options)
      : training(job_of(options), std::move(inner), variables),
        replica({.pipeline = &training.pipeline(),
                 .arena_size = variables.arena_size(),
                 .keeps_center_copy = training.job().settings.elastic.sends_changes()},
                host_devices()),
        rows(variables.variables()),
        embedded(training, replica) {
    if (options.catch_signals) catch_stop_signals();
  }

  task::EmbeddedTraining training;
  worker::NativeReplica replica;
  task::RowGradients rows;
  task::EmbeddedWorker embedded;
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

bool ElasticAverageOptimizer::running() { return state_->embedded.running(); }

void ElasticAverageOptimizer::step(std::span<const RowGradient> rows) {
  if (!state_->embedded.may_step())
    throw Error("ElasticAverageOptimizer::step must follow a `running` that said yes");
  const std::span<const GradientRows> sorted = state_->rows.prepare(rows);
  state_->replica.begin_step(state_->embedded.rate_factor());
  state_->embedded.step(sorted);
}

ExitCode ElasticAverageOptimizer::finish() { return state_->embedded.finish(); }

std::vector<float> ElasticAverageOptimizer::center() {
  std::vector<float> arena(weights().begin(), weights().end());  // A pull omits frozen ones.
  state_->embedded.pull_center(arena.data());
  return arena;
}

std::uint64_t ElasticAverageOptimizer::steps() const { return state_->embedded.own_work().steps; }
std::uint64_t ElasticAverageOptimizer::exchanges() const {
  return state_->embedded.own_work().exchanges;
}
double ElasticAverageOptimizer::moving_rate() const { return state_->training.moving_rate(); }
const Task& ElasticAverageOptimizer::task() const { return state_->training.job().task; }
bool ElasticAverageOptimizer::is_chief() const { return state_->embedded.is_chief(); }

}  // namespace easgd
