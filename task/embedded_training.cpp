#include "task/embedded_training.h"

#include <fmt/format.h>

#include <utility>

#include "easgd/base/process.h"
#include "easgd/cluster/scheduler.h"
#include "easgd/config/document.h"
#include "easgd/optimizers/built_in.h"

namespace easgd::task {

Job embedded_job(Options config, const ClusterSpec& cluster, const std::optional<Task>& task,
                 bool asks_scheduler) {
  if (const auto given = environment("EASGD_CONFIG")) {
    Options launchers =
        given->starts_with('{') ? Options::parse(*given, "EASGD_CONFIG") : config::load(*given);
    config::overlay(config.node(), launchers.node());
  }
  check_is_for_own_loop(config);
  ClusterDescription described = find_cluster(config, cluster, task);
  if (asks_scheduler) ask_scheduler({"worker"}, described);
  Job job = make_own_job(config, described, "worker");
  job.accepts_changes = environment("EASGD_RESUME") == "1";
  if (job.task.job == "evaluator") {
    throw InputError(
        "a program with its own loop cannot be the evaluator; remove that task, and score the "
        "center in a worker");
  }
  return job;
}

tables::ServerTable read_server_table(const std::string& name, const std::string& json) {
  Options options = Options::parse(json, "the table " + name);
  auto table = tables::ServerTable::read(
      name, static_cast<std::uint32_t>(options.integer("dim", {1, tables::kMaxWidth})), options);
  OptimizerRegistry registry;
  register_built_in_optimizers(registry);
  const Options section = options.required_section("optimizer");
  adopt_optimizer(table, *make_optimizer(registry, section), section);
  options.reject_unknown();
  return table;
}

ForeignOptimizer::ForeignOptimizer(const Job& job, const std::atomic<double>& rate) : rate_(rate) {
  Options config = job.config;
  const ElasticSettings& elastic = job.settings.elastic;
  if (!config::flatten(config.section("optimizer").node()).empty())
    config.fail("optimizer", "is the program's own; to pass it values, put them under `script`");
  if (!elastic.algorithm().step_momentum.empty())
    config.section("elastic").fail("algorithm",
                                   "use easgd, with Nesterov momentum in your own optimizer");
  if (elastic.rho != 0)
    config.section("elastic").fail("rho",
                                   "changes gradients, which are the program's own; remove it");
}

EmbeddedTraining::EmbeddedTraining(Job job, std::unique_ptr<Optimizer> inner,
                                   const VariableRegistry& variables, std::uint64_t samples,
                                   std::vector<tables::ServerTable> server_tables)
    : Training(std::move(job)), samples_(samples) {
  if (!inner) throw InputError("ElasticAverageOptimizer needs an inner optimizer");
  if (variables.variables().empty())
    throw InputError("the registry has no variables; declare them first");
  if (samples == 0 && job_.settings.train.epochs) {
    job_.config.section("train").fail(
        "epochs",
        "needs the number of samples, which this program does not give; count in `steps`");
  }
  if (samples > 0) {
    required_settings_ = fmt::format("the number of samples={}\nthe samples of a step={}\n",
                                     samples, job_.settings.train.samples_a_step());
  }
  server_tables_ = std::move(server_tables);
  complete(variables, std::move(inner), job_.config.section("optimizer"));
}

worker::Plan EmbeddedTraining::plan(const Manifest& done) {
  if (samples_ == 0) {
    worker::Plan made = Training::plan(done);
    made.data.cut.epochs = 0;
    return made;
  }
  return plan_epochs(done, {{.seed = job_.settings.train.seed}, samples_, {.lengths = {samples_}}},
                     [this] { return samples_; });
}

Extras EmbeddedTraining::extras() const {
  const std::lock_guard lock(mutex_);
  return extras_;
}

void EmbeddedTraining::set_extras(Extras extras) {
  const std::lock_guard lock(mutex_);
  extras_ = std::move(extras);
}

void EmbeddedTraining::lend(worker::Replica* replica) {
  const std::lock_guard lock(mutex_);
  replica_ = replica;
  lender_ = std::this_thread::get_id();
  served_.notify_all();
}

void EmbeddedTraining::serve_first_weights() {
  if (wanted_ == nullptr) return;
  const std::lock_guard lock(mutex_);
  if (wanted_ != nullptr && replica_ != nullptr) replica_->read_all(wanted_);
  wanted_ = nullptr;
  served_.notify_all();
}

void EmbeddedTraining::initialize(float* arena) {
  std::unique_lock lock(mutex_);
  if (replica_ != nullptr && lender_ == std::this_thread::get_id())
    return replica_->read_all(arena);
  wanted_ = arena;
  served_.wait_for(lock, job_.settings.network.timeout,
                   [&] { return wanted_ == nullptr || replica_ == nullptr; });
  if (wanted_.exchange(nullptr) != nullptr)
    throw Error("the program did not give its weights to open the job", ExitCode::kPeerUnreachable);
}

}  // namespace easgd::task
