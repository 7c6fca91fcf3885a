#include "task/colocated_services.h"

#include <utility>

#include "easgd/base/log.h"
#include "easgd/base/signals.h"
#include "easgd/transport/listen.h"
#include "ps/server.h"
#include "worker/chief/deputy.h"

namespace easgd::task {
namespace {

using namespace std::chrono_literals;

/// Kubeflow's dynamic form does not tell worker 0 whether there is a chief, so it looks for one.
bool finds_a_dedicated_chief(const worker::Training& training) {
  const NetworkSettings& network = training.job().settings.network;
  log::info("TF_CONFIG does not say whether the job has a chief; looking for one");
  const auto client = training.connect(protocol::kObserverId);
  client->require("the first server", network.timeout, [&](const CenterView& /*view*/) {
    return client->statuses().front().shard_incarnation != 0 || stop_requested();
  });
  const auto seen = client->await(
      network.lease, [](const CenterView& v) { return v.generation != 0 || stop_requested(); });
  return seen && seen->directive.dedicated_chief;
}

std::optional<FolderClaim::Holder> last_holder(const RunDirectory& run) {
  try {
    const store::Impatient impatient;
    return FolderClaim::holder_of(run.path());
  } catch (const StoreFailure&) {
    return std::nullopt;
  }
}

}  // namespace

ColocatedServices::ColocatedServices(worker::Training& training, EndWatch end_watch,
                                     const std::optional<std::string>& fresh_name)
    : training_(training),
      endpoint_(training.job().metrics_address()),
      end_watch_(std::move(end_watch)),
      may_take_over_(training.job().task.job != "evaluator") {
  const Job& job = training.job();
  const std::stop_token abandoned = abandon_.source.get_token();
  if (job.settings.run_dir) run_.emplace(*job.settings.run_dir);
  if (job.roles.serves(job.task)) {
    const Secret secret = job.secret();
    Descriptor socket = ps::listen_as(job, secret);
    if (job.address().port == 0) training.set_own_address(address_of(socket));
    serving_ =
        std::async(std::launch::async, ps::serve, ps::server_options(job, training.optimizers()),
                   std::move(socket), secret, abandoned, work_ended_.get_token());
  }
  const bool is_provisional = job.roles.is_open && !job.roles.has_dedicated_chief();
  is_chief_ = job.task == job.roles.chief && !(is_provisional && finds_a_dedicated_chief(training));
  if (is_chief_) {
    if (!run_ && fresh_name) run_ = RunDirectory::make_fresh(*fresh_name);
    for (const std::string& line : training.warnings()) log::warning(line);
    chief_.emplace(
        training,
        run_ ? run_->claim({worker::servers_of(job)}, job.settings.network.lease) : nullptr, false);
  }
  if (!chief_ && !run_) return;
  leading_ = std::async(std::launch::async, [this, abandoned] {
    const std::shared_ptr<void> at_exit(nullptr, [&](void* /*unused*/) { must_stop_ = true; });
    return lead(abandoned);
  });
}

worker::TaskHooks ColocatedServices::hooks() {
  return {[this] { return stop_requested() || must_stop_; },
          [this](const CenterView& view) {
            const std::lock_guard lock(mutex_);
            view_ = view;
          }};
}

std::optional<ExitCode> ColocatedServices::lead(const std::stop_token& abandoned) {
  while (!abandoned.stop_requested()) {
    if (!chief_) {
      const std::optional<ExitCode> code = stand_by(abandoned);
      if (!chief_) return code;
    }
    const auto code = chief_->run(abandoned, [this] {
      const std::lock_guard lock(mutex_);
      return failure_;
    });
    if (code) return code;
    chief_.reset();
  }
  return std::nullopt;
}

std::optional<ExitCode> ColocatedServices::stand_by(const std::stop_token& abandoned) {
  const Job& job = training_.job();
  const std::optional<std::size_t> rank = job.roles.rank_of(job.task);
  // A chief that does not train has no client but this one, and nothing else to wait for.
  const auto observer = is_chief_ && !rank ? training_.connect(protocol::kObserverId) : nullptr;
  const Duration lease = job.settings.network.lease;
  worker::Deputy deputy(worker::servers_of(job), lease, rank.value_or(0));
  Instant chief_seen_at = Clock::now();
  while (!abandoned.stop_requested()) {
    std::unique_lock lock(mutex_);
    const auto has_ended = [&] { return (!observer && has_work_ended_) || !failure_.empty(); };
    if (changed_.wait_for(lock, abandoned, std::min<Duration>(lease / 16, 250ms), has_ended)) break;
    CenterView view = view_;
    lock.unlock();
    if (observer) {
      view = observer->view();
      if (stop_requested()) return stop_exit_code();
      if (view.directive.phase >= protocol::Phase::kSaved &&
          view.directive.outcome != protocol::Outcome::kFinished)
        throw Error(protocol::kJobFailed + observer->reason(),
                    protocol::exit_code(view.directive.outcome));
      if (view.directive.phase >= protocol::Phase::kSaved) return ExitCode::kFinished;
    }
    const Instant now = Clock::now();
    if (view.chief_present || view.directive.phase >= protocol::Phase::kSaved) chief_seen_at = now;
    if (now > chief_seen_at + lease / 4 && end_watch_.has_finished()) {
      was_outrun_ = true;
      return ExitCode::kFinished;
    }
    const bool looks =
        run_ && may_take_over_ && !stop_requested() && worker::Deputy::misses_chief(view);
    const auto last = looks ? last_holder(*run_) : std::nullopt;
    if (deputy.takes_over(now, view, last)) take_over(last->term);
    if (chief_) break;
  }
  return std::nullopt;
}

void ColocatedServices::take_over(std::uint64_t term) {
  try {
    auto claim =
        FolderClaim::take_after(run_->path(), {worker::servers_of(training_.job()), true}, term);
    if (!claim) return;
    log::warning("the chief is gone, so this task takes its place");
    chief_.emplace(training_, std::move(claim), true);
  } catch (const Error& failure) {
    log::warning(std::string("this task cannot take the chief's place: ") + failure.what());
    may_take_over_ = dynamic_cast<const StoreFailure*>(&failure) != nullptr;
  }
}

void ColocatedServices::save_and_stop(const std::string& reason) {
  {
    const std::lock_guard lock(mutex_);
    failure_ = reason;
  }
  changed_.notify_all();
  if (leading_.valid()) leading_.wait();
}

const float* ColocatedServices::center() {
  return chief_ && !chief_->stands_in() ? chief_->center().data() : nullptr;
}

ExitCode ColocatedServices::finish(const std::function<ExitCode()>& work) {
  std::exception_ptr failure;
  bool is_cut_off = false;
  ExitCode code = ExitCode::kFinished;
  try {
    code = work();
  } catch (const InputError& own) {
    save_and_stop(own.what());
    throw;
  } catch (const std::exception& own) {
    failure = std::current_exception();
    const auto* ours = dynamic_cast<const Error*>(&own);
    is_cut_off = ours != nullptr && ours->code() == ExitCode::kPeerUnreachable;
    end_work();
    // Said now if a service goes on, which may be for hours.
    const auto goes_on = [](const auto& service) {
      return service.valid() && service.wait_for(2s) != std::future_status::ready;
    };
    if (goes_on(leading_) || (!is_cut_off && goes_on(serving_))) log::error(own.what());
  }
  end_work();
  try {
    if (leading_.valid()) code = leading_.get().value_or(code);
  } catch (const Error& own) {
    if (own.code() != ExitCode::kPeerUnreachable || !end_watch_.has_finished()) throw;
    was_outrun_ = true;
  }
  if (is_cut_off && !was_outrun_) was_outrun_ = end_watch_.has_finished();
  if (was_outrun_) return ExitCode::kFinished;
  if (!failure) work_ended_.request_stop();
  if (serving_.valid() && !is_cut_off) serving_.get();
  if (failure) std::rethrow_exception(failure);
  return code;
}

void ColocatedServices::end_work() {
  {
    const std::lock_guard lock(mutex_);
    has_work_ended_ = true;
  }
  changed_.notify_all();
}

}  // namespace easgd::task
