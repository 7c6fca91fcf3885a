#include "worker/chief/chief.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "kernels/cpu/cpu_device.h"
#include "worker/chief/evaluator.h"

namespace easgd::worker {
namespace {

using namespace std::chrono_literals;
using protocol::Operation;
using protocol::Outcome;
using protocol::Phase;

constexpr Duration kMetricsInterval = 1s;
constexpr Duration kLogInterval = 5s;
/// How long workers get for their last exchange once this process has been told to stop.
constexpr Duration kDrainTimeWhenStopping = 4s;

}  // namespace

Chief::Chief(Recipe& recipe, const RunDirectory& run, bool accept_changes)
    : job_(recipe.job()),
      layout_(recipe.layout()),
      eval_data_(recipe.has_eval() ? std::optional(recipe.load(Split::kEval)) : std::nullopt),
      store_(recipe, run, accept_changes),
      metrics_(run),
      threads_(recipe.device().threads),
      model_(recipe.make_model()),
      center_(layout_.pointers(store_.center().data())),
      client_(recipe.link_options(protocol::kChiefRank), layout_, job_.server_addresses()),
      summary_{.outcome = Outcome::kFinished,
               .work = store_.earlier(),
               .moving_rate = recipe.moving_rate()} {}

ExitCode Chief::run() {
  try {
    if (open()) {
      supervise();
      drain();
      // A failed job's center may be spoilt, and must not push sound checkpoints out.
      if (summary_.outcome != Outcome::kFailed && !store_.already_finished()) save(true);
    }
  } catch (const std::exception& failure) {
    const auto* ours = dynamic_cast<const Error*>(&failure);
    const bool lost = ours != nullptr && ours->code() == ExitCode::kPeerUnreachable;
    end_with(lost ? Outcome::kPeerLost : Outcome::kFailed, failure.what());
    close();
    throw;
  }
  close();
  if (summary_.outcome == Outcome::kInterrupted) return stop_exit_code();
  if (summary_.outcome == Outcome::kFinished) return ExitCode::kFinished;
  throw Error(summary_.reason, protocol::exit_code(summary_.outcome));
}

bool Chief::open() {
  const Duration timeout = job_.settings.network.timeout;
  const CenterView view =
      client_.require("the servers to admit this chief", timeout + protocol::kLease,
                      [](const CenterView& v) { return v.admitted || stop_requested(); });
  const bool closed = view.admitted && view.state.phase == Phase::kClosed;
  if (closed && store_.steps_left() > 0) {
    throw Error("the servers belong to a job that is over; start them afresh",
                ExitCode::kPeerUnreachable);
  }
  if (!view.admitted || closed) {
    log::info(view.admitted ? "the servers' job is already over" : "stopped before the job began");
    end_with(view.admitted ? view.state.outcome : Outcome::kInterrupted, client_.reason());
    return false;
  }
  if (view.generation != 0) {
    store_.rejoin();
    log::info("joining the job that is under way");
    presence_.generation = view.generation;
  } else {
    if (!store_.already_finished()) store_.begin();
    log::info(fmt::format("the run is in {}; {} steps are done and {} to go",
                          store_.directory().path(), store_.earlier().steps, store_.steps_left()));
    presence_.generation = fresh_id();
    presence_.orders = {.budget_steps = store_.steps_left(), .earlier = store_.earlier()};
    order(Phase::kSeeding);
    client_.run({Operation::kSeed, center_});
  }
  order(Phase::kTraining);
  return true;
}

void Chief::supervise() {
  const auto over = [](const CenterView& view) { return view.ending() || stop_requested(); };
  Instant logged_at = Clock::now();
  Instant saved_at = logged_at;
  Instant progressed_at = logged_at;
  Instant turned_at = logged_at;
  const Duration tick = std::min(kMetricsInterval, job_.settings.checkpoint.interval);
  while (!client_.await(tick, over)) {
    const std::uint64_t steps_before = progress_.done().steps;
    observe();
    const Instant now = Clock::now();
    const bool was_away = now - std::exchange(turned_at, now) > kSuspension;
    if (progress_.done().steps > steps_before || was_away) progressed_at = now;
    const double idle_seconds = to_seconds(now - progressed_at);
    if (now - progressed_at > job_.settings.network.timeout + protocol::kLease) {
      end_with(Outcome::kPeerLost,
               fmt::format("no worker has taken a step for {:.0f} s; check the workers' logs, or "
                           "raise network.timeout_seconds",
                           idle_seconds));
      return;
    }
    if (now - logged_at >= kLogInterval) {
      logged_at = now;
      log::info(now - progressed_at < kLogInterval
                    ? progress_.line()
                    : fmt::format("waiting for a worker to take a step ({:.0f} s)", idle_seconds));
    }
    if (now - saved_at >= job_.settings.checkpoint.interval) {
      save(false);
      saved_at = Clock::now();
    }
  }
  if (!client_.view().ending()) end_with(Outcome::kInterrupted, {});
}

void Chief::drain() {
  end_with(client_.view().state.outcome, client_.reason());
  order(Phase::kDraining);
  Instant deadline = Instant::max();
  const auto drained = client_.await(job_.settings.network.timeout, [&](const CenterView& view) {
    if (stop_requested()) deadline = std::min(deadline, Clock::now() + kDrainTimeWhenStopping);
    return (view.confirmed && view.working == 0) || Clock::now() > deadline;
  });
  if (!drained || drained->working > 0)
    log::warning("going on without some workers' last exchange");
  end_with(client_.view().state.outcome, client_.reason());
  observe();
}

void Chief::observe() {
  const std::vector<protocol::Status> statuses = client_.statuses();
  const std::uint64_t steps_before = progress_.done().steps;
  progress_.observe(statuses.front());
  summary_.work = progress_.done();
  if (progress_.has_figures() && progress_.done().steps > steps_before) {
    metrics_.write("train", progress_.done(),
                   {{"loss", progress_.loss()},
                    {"accuracy", progress_.accuracy()},
                    {"gradient_norm", progress_.gradient_norm()},
                    {"samples_per_second", progress_.samples_per_second()}});
  }
  summary_.workers = statuses.front().trainers;
  for (protocol::TrainerRow& row : summary_.workers) {
    if (row.device.empty()) row.device = job_.roles.trainers.at(row.rank).device().to_string();
  }
  summary_.shards.clear();
  for (std::size_t shard = 0; shard < statuses.size(); ++shard) {
    summary_.shards.push_back({Layout::shard_device(shard).to_string(),
                               layout_.shard_size(shard) * sizeof(float), statuses[shard].load});
  }
}

void Chief::save(bool last) {
  client_.run({Operation::kPull, center_});
  const std::vector<float>& center = store_.center();
  if (!std::all_of(center.begin(), center.end(), [](float x) { return std::isfinite(x); }) ||
      !evaluate_center()) {
    throw Error(
        "training diverged: the center or its loss is not finite; lower optimizer.learning_rate");
  }
  try {
    store_.save_checkpoint(summary_.work);
  } catch (const Error& failure) {
    if (last) end_with(Outcome::kFailed, failure.what());
    log::warning(fmt::format("going on without this checkpoint: {}", failure.what()));
  }
  if (last) store_.save_model();
}

bool Chief::evaluate_center() {
  if (!eval_data_) return true;
  if (!device_) device_ = kernels::cpu::make_device(threads_);
  const Evaluation eval = evaluate(*device_, *model_, store_.center().data(), *eval_data_,
                                   job_.settings.train.batch_size);
  metrics_.write("eval", summary_.work, {{"loss", eval.loss}, {"accuracy", eval.accuracy}});
  log::info(fmt::format("the center after {} steps: loss {:.4f}, accuracy {:.2f}%",
                        summary_.work.steps, eval.loss, 100 * eval.accuracy));
  summary_.eval = eval;
  return std::isfinite(eval.loss);
}

void Chief::order(Phase phase) {
  presence_.orders.phase = phase;
  presence_.orders.outcome = summary_.outcome;
  client_.announce(presence_, true);
}

void Chief::end_with(Outcome outcome, const std::string& reason) {
  summary_.outcome = std::max(summary_.outcome, outcome);
  if (summary_.reason.empty()) summary_.reason = reason;
}

void Chief::close() {
  if (presence_.generation != 0 && !store_.already_finished()) {
    try {
      write_summary(store_.directory().summary_file(), summary_);
    } catch (const Error& failure) {
      end_with(Outcome::kFailed, failure.what());
    }
  }
  presence_.orders.phase = Phase::kClosed;
  presence_.orders.outcome = summary_.outcome;
  presence_.activity = protocol::Activity::kLeft;
  client_.leave(presence_, summary_.reason);
}

}  // namespace easgd::worker
