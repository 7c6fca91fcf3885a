#include "test/support/sim_job.h"

#include <fmt/format.h>

#include "easgd/cluster/sources.h"
#include "easgd/config/document.h"
#include "kernels/cpu/cpu_device.h"
#include "task/row_gradients.h"
#include "worker/chief/chief.h"
#include "worker/chief/deputy.h"
#include "worker/native/native_replica.h"
#include "worker/worker.h"

namespace easgd::test {
namespace {

using namespace std::chrono_literals;

constexpr std::int64_t kSimRows = 6;
constexpr std::int64_t kSimWidth = 2;
enum SimVariable { kSimWeights, kSimStatistic, kSimTable, kSimMarks };

worker::DeviceGroup sim_devices() {
  worker::DeviceGroup group;
  group.devices.push_back(kernels::cpu::make_embedded_device());
  return group;
}

Options config_of(const SimJobOptions& options) {
  Options config = Options::parse("{train: {steps: 400}, checkpoint: {every_seconds: 2}}");
  for (const std::string& setting : options.settings) config::assign(config, setting);
  return config;
}

Duration lease_of(const SimJobOptions& options) {
  Options config = config_of(options);
  return read_settings(config, {}).network.lease;
}

}  // namespace

/// A replica whose losses are given to it.
class ScoredReplica final : public worker::Replica {
 public:
  explicit ScoredReplica(Replica& inner) : inner_(inner) {}

  void add(double loss, int samples) {
    measures_.score.loss_sum += loss * samples;
    measures_.samples += samples;
  }
  void reset_measures() override { measures_ = {}; }
  worker::Measures measures(bool /*wait*/) override { return measures_; }

  void step(const worker::StepPlan& plan, std::span<const GradientRows> rows) override {
    inner_.step(plan, rows);
  }
  void pass(const worker::StepPlan& plan) override { inner_.pass(plan); }
  bool staging_arrived(sync::GroupSet groups, bool wait) override {
    return inner_.staging_arrived(groups, wait);
  }
  void store_staging(const sync::Transfer& exchange, bool whole) override {
    inner_.store_staging(exchange, whole);
  }
  Arenas host() const override { return inner_.host(); }
  void fetch_weights() override { inner_.fetch_weights(); }
  void store_weights() override { inner_.store_weights(); }
  worker::StallClock& stall_clock() override { return inner_.stall_clock(); }
  void reset_state() override { inner_.reset_state(); }
  std::span<const sync::TableRows> tables() const override { return inner_.tables(); }
  bool owes_rows() const override { return inner_.owes_rows(); }

 private:
  Replica& inner_;
  worker::Measures measures_;
};

class SimTraining final : public worker::Training {
 public:
  SimTraining(Job job, const SimData& data) : Training(std::move(job)), data_(data) {
    VariableRegistry variables;
    variables.get_variable("weights", {30});
    variables.get_variable("statistic", {3}, {.policy = Policy::kAveraged});
    variables.get_variable("table", {kSimRows, kSimWidth}, {.policy = Policy::kByRows});
    if (has_data()) {
      variables.get_variable("marks", {static_cast<std::int64_t>(data.epochs * data.samples()), 1},
                             {.policy = Policy::kByRows});
    }
    complete(variables, make_optimizer("{name: sgd, learning_rate: 0.02}"),
             job_.config.section("optimizer"));
  }

  bool has_data() const override { return !data_.lengths.empty(); }
  std::string describe_own_data(std::size_t rank) const override {
    return fmt::format("part {}", rank);
  }
  worker::Plan plan(const Manifest& done) override {
    if (!has_data()) return Training::plan(done);
    return plan_epochs(
        done, {{static_cast<std::uint32_t>(data_.lengths.size()), data_.by_worker, data_.window}},
        [&] { return data_.samples(); });
  }

 private:
  void initialize(float* arena) override {
    for (const Variable& variable : std::span(layout().variables()).first(kSimMarks))
      std::fill_n(variable.in(arena), variable.size, SimJob::kStart);
  }

  const SimData& data_;
};

/// What `ElasticClient` is to a real process: it gives turns, and carries out their effects.
class SimJob::Machine : public Process {
 public:
  Machine(SimJob& job, const worker::Training& training, std::uint32_t id) : job_(job) {
    note(id == protocol::kChiefId ? "--- a chief" : fmt::format("--- worker {}", id));
    job.connect(*this, training.link_options({id, job.random().next()}), training.layout());
    wake_at = job.now();
  }

  void act() final {
    const Instant now = job_.now();
    if (now < busy_until_) return;
    wake_at = now + 100ms;
    if (leaving_) {
      if (!view().confirmed && now <= leaving_->second) return;
      exit_code = leaving_->first;
      return job_.kill(*this, true);
    }
    Turn turn{now, view(), stopping, true};
    for (TransferState& transfer : turn.view.transfers) transfer.ended_at = now;
    try {
      for (const ShardLink& link : links) {
        if (link.failure()) throw Error(*link.failure());
      }
      take_turn(turn);
    } catch (const Error& failure) {
      note(failure.what());
      turn.effects.transfers = {};
      for (ShardLink& link : links) link.abandon();
      fail(turn, failure);
    }
    carry_out(turn.effects);
  }

 protected:
  virtual void take_turn(Turn& turn) = 0;
  virtual void fail(Turn& turn, const Error& failure) = 0;

  void leave(Turn& turn, const protocol::ClientState& last, ExitCode code) {
    turn.announce(last);
    leaving_ = {code, turn.now + 3s};
  }

  void note(const std::string& line) { log += fmt::format("{:.3f} {}\n", job_.seconds(), line); }

  SimJob& job_;
  Instant busy_until_;

 private:
  void carry_out(const ClientEffects& effects) {
    for (const auto* lines : {&effects.notes, &effects.warnings}) {
      for (const std::string& line : *lines) note(line);
    }
    state = effects.announcement.value_or(state);
    state.stopping = stopping;
    reason = effects.reason.value_or(reason);
    job_.announce(*this, effects.is_urgent);
    if (effects.holdings != nullptr) links.front().report(*effects.holdings);
    if (effects.recalled) links.front().recall(*effects.recalled);
    // Every turn takes some time, so that a machine which spins is found stuck.
    wake_at = std::max({std::min(wake_at, effects.wake_at), job_.now() + 100us, busy_until_});
    for (std::size_t channel = 0; channel < kChannels; ++channel) {
      if (effects.transfers[channel]) job_.start(*this, channel, *effects.transfers[channel]);
    }
  }

  std::optional<std::pair<ExitCode, Instant>> leaving_;
};

class SimJob::WorkerProcess final : public Machine {
 public:
  WorkerProcess(SimJob& job, std::size_t rank)
      : Machine(job, *job.trainings_[rank], static_cast<std::uint32_t>(rank)),
        rank_(rank),
        training_(*job.trainings_[rank]),
        replica_({.pipeline = &training_.pipeline(),
                  .arena_size = training_.layout().arena_size(),
                  .keeps_center_copy = training_.job().settings.elastic.sends_changes()},
                 sim_devices()),
        rows_(training_.layout().variables()),
        feed_(job.data_),
        worker_(training_, loss_, {training_.has_data() ? &feed_ : nullptr}),
        deputy_(kSimServers, training_.job().settings.network.lease, rank),
        chief_seen_at_(job.now()) {
    std::ranges::fill(replica_.weights(), -1000);
  }

 private:
  enum class Call { kRunning, kPlanStep, kEndStep, kFinish };

  void take_turn(Turn& turn) override {
    stand_by(turn);
    if (call_ == Call::kPlanStep) {
      const auto plan = worker_.plan_step(turn);
      if (!plan) return;
      take_step(*plan);
      call_ = Call::kEndStep;
    }
    if (!(call_ == Call::kEndStep ? worker_.end_step(turn) : worker_.advance(turn))) return;
    turn.wake_at(turn.now);
    if (call_ == Call::kEndStep) {
      call_ = Call::kRunning;
    } else if (call_ == Call::kFinish) {
      end(turn, protocol::exit_code(worker_.outcome().value_or(protocol::Outcome::kInterrupted)));
    } else if (worker_.may_step()) {
      busy_until_ = turn.now + job_.step_times[rank_];
      call_ = Call::kPlanStep;
    } else {
      worker_.finish(turn, true);
      call_ = Call::kFinish;
    }
  }

  bool has_finished() const {
    return job_.disk.summary && job_.disk.summary->outcome == protocol::Outcome::kFinished;
  }

  /// As `ColocatedServices` does.
  void stand_by(Turn& turn) {
    if (turn.view.chief_present || turn.view.directive.phase >= protocol::Phase::kSaved)
      chief_seen_at_ = turn.now;
    was_outrun_ =
        was_outrun_ ||
        (turn.now > chief_seen_at_ + training_.job().settings.network.lease / 4 && has_finished());
    turn.stopping = turn.stopping || was_outrun_;
    if (turn.stopping || (stand_in_ != nullptr && stand_in_->alive)) return;
    if (deputy_.takes_over(turn.now, turn.view, job_.disk.holder))
      stand_in_ = &job_.start_chief(rank_, this);
  }

  void end(Turn& turn, ExitCode code) {
    if (was_outrun_ || (code == ExitCode::kPeerUnreachable && has_finished()))
      code = ExitCode::kFinished;
    failed_after_the_end = code != ExitCode::kFinished && has_finished();
    leave(turn, worker_.state(), code);
  }

  void take_step(const worker::StepPlan& plan) {
    const std::vector<Variable>& variables = training_.layout().variables();
    const std::span<float> weights = replica_.weights();
    std::vector<std::int64_t> marks;
    for (const std::uint64_t position :
         feed_.take(training_.has_data() ? training_.job().settings.train.batch_size : 0)) {
      if (const auto mark = job_.data_.mark_of(position)) marks.push_back(*mark);
    }
    const float factor =
        std::ranges::count(marks, job_.wild_mark) > 0 ? 1e6F : job_.gradient_factors[rank_];
    const float optimum = kOptimum + job_.drift * static_cast<float>(job_.steps_taken);
    // A large gradient is bounded, as under Adam, so that it makes nothing infinite.
    for (std::size_t i = 0; i < weights.size(); ++i)
      replica_.host_gradients()[i] = factor > 1 ? factor : factor * (weights[i] - optimum);
    const Variable& statistic = variables[kSimStatistic];
    for (float& value : weights.subspan(statistic.offset, statistic.size))
      value += 0.02F * (optimum - value);
    const auto row = static_cast<std::int64_t>((worker_.state().work.steps + rank_) % kSimRows);
    std::vector<RowGradient> touched{
        {"table",
         {&row, 1},
         replica_.host_gradients().subspan(variables[kSimTable].offset + row * kSimWidth,
                                           kSimWidth)}};
    const std::vector<float> pushes(marks.size(), -1);
    if (training_.has_data()) touched.push_back({"marks", marks, pushes});
    ++job_.steps_taken;
    const float gap = weights.front() - optimum;
    loss_.add(0.01 + gap * gap, training_.job().settings.train.batch_size);
    replica_.begin_step(worker_.rate_factor());
    replica_.step(plan, rows_.prepare(touched));
  }

  void fail(Turn& turn, const Error& failure) override {
    worker_.fail(failure);
    turn.effects.reason = failure.what();
    end(turn, failure.code());
  }

  std::size_t rank_;
  const worker::Training& training_;
  worker::NativeReplica replica_;
  ScoredReplica loss_{replica_};
  task::RowGradients rows_;
  SimFeed feed_;
  worker::Worker worker_;
  worker::Deputy deputy_;
  Instant chief_seen_at_;
  Process* stand_in_ = nullptr;
  bool was_outrun_ = false;
  Call call_ = Call::kRunning;
};

class SimJob::ChiefProcess final : public Machine {
 public:
  /// One that stands in shares its host's fate.
  ChiefProcess(SimJob& job, worker::Training& training, const Process* host)
      : Machine(job, training, protocol::kChiefId),
        host_(host),
        store_(training, job.disk, host != nullptr),
        recorder_(training, std::nullopt),
        chief_(training, store_, recorder_, job.random().next()) {}

  bool runs() const override {
    return alive && (host_ == nullptr || host_->alive || host_->exit_code);
  }
  bool is_cut_off() const override { return cut_off || (host_ != nullptr && host_->cut_off); }

 private:
  void take_turn(Turn& turn) override {
    std::vector<protocol::Status> statuses;
    for (const ShardLink& link : links)
      statuses.emplace_back(link.status()).trainers = link.trainers();
    if (chief_.advance(turn, {statuses})) end(turn, protocol::exit_code(chief_.summary().outcome));
  }

  void fail(Turn& turn, const Error& failure) override {
    chief_.fail(failure);
    end(turn, failure.code());
  }

  void end(Turn& turn, ExitCode code) {
    if (chief_.is_deposed()) {
      note("another task has taken over");
      return job_.kill(*this, true);
    }
    store_.release();
    turn.effects.reason = chief_.summary().reason;
    leave(turn, chief_.state(), code);
  }

  const Process* host_;
  SimStore store_;
  worker::Recorder recorder_;
  worker::Chief chief_;
};

SimJob::SimJob(const SimJobOptions& options, SimDisk stored)
    : SimNetwork({.count = options.shards,
                  .linger = 30s,
                  .lease = lease_of(options),
                  .max_chunk_bytes = 48 + 4 * options.data.samples()},
                 options.faults, options.seed),
      disk(std::move(stored)),
      step_times(options.workers, 20ms),
      gradient_factors(options.workers, 1),
      data_(options.data),
      workers_(options.workers) {
  std::string cluster = "ps|";
  for (std::uint32_t i = 0; i < options.shards; ++i)
    cluster += fmt::format("{}ps{}:1", i > 0 ? ";" : "", i);
  for (std::uint32_t i = 0; i < options.workers; ++i)
    cluster += fmt::format("{}worker{}:1", i > 0 ? ";" : ",worker|", i);
  Job job = make_job(config_of(options), {parse_cluster_spec(cluster)});
  for (const Task& task : job.roles.trainers) {
    job.task = task;
    trainings_.push_back(std::make_unique<SimTraining>(job, data_));
  }
  restart_chief();
  for (std::size_t rank = 0; rank < options.workers; ++rank) restart_worker(rank);
}

SimJob::~SimJob() = default;

const Layout& SimJob::layout() const { return trainings_.front()->layout(); }

void SimJob::kill(Process& process, bool closes) {
  process.alive = false;
  if (closes) disconnect(process);
}

SimJob::Process& SimJob::start_chief(std::size_t rank, const Process* host) {
  return *processes_.emplace_back(std::make_unique<ChiefProcess>(*this, *trainings_[rank], host));
}

void SimJob::restart_chief(bool closes) {
  if (chief_ != nullptr && chief_->alive) kill(*chief_, closes);
  chief_ = &start_chief(0, nullptr);
}

void SimJob::restart_worker(std::size_t rank, bool closes) {
  if (workers_[rank] != nullptr && workers_[rank]->alive) kill(*workers_[rank], closes);
  workers_[rank] = processes_.emplace_back(std::make_unique<WorkerProcess>(*this, rank)).get();
}

bool SimJob::is_still() const {
  return std::ranges::none_of(processes_, [](const auto& process) { return process->runs(); });
}

void SimJob::run_to_end() {
  run_until([&] { return is_still(); });
}

std::string SimJob::logs() const {
  std::string all = shards_log;
  for (const auto& process : processes_) all += process->log;
  return all;
}

std::vector<float> SimJob::values_of(const std::vector<float>& arena) const {
  std::vector<float> values;
  for (const Variable& variable : std::span(layout().variables()).first(kSimMarks))
    values.insert(values.end(), variable.in(arena.data()),
                  variable.in(arena.data()) + variable.size);
  return values;
}

std::vector<std::size_t> SimJob::missed_in(const std::vector<float>& arena) const {
  std::vector<std::size_t> missed;
  for (std::size_t mark = 0; mark < data_.epochs * data_.samples(); ++mark) {
    if (layout().variables()[kSimMarks].in(arena.data())[mark] == 0) missed.push_back(mark);
  }
  return missed;
}

}  // namespace easgd::test
