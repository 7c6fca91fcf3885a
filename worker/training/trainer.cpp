#include "worker/training/trainer.h"

#include <fmt/core.h>

#include <cmath>

#include "easgd/base/log.h"
#include "easgd/base/process.h"

#include "worker/training/optimizer_file.h"

namespace easgd::worker {
namespace {

using protocol::Activity;
using protocol::Outcome;

ExchangeSchedule schedule_of(const Recipe& recipe, std::size_t rank) {
  const ElasticSettings& elastic = recipe.job().settings.elastic;
  const std::size_t trainers = recipe.job().roles.trainers.size();
  const std::uint64_t period = elastic.communication_period;
  const std::uint64_t stagger = period / trainers * rank + period % trainers * rank / trainers;
  return {period, elastic.overlap ? stagger : 0, static_cast<float>(recipe.moving_rate()),
          elastic.overlap};
}

}  // namespace

Trainer::Trainer(Recipe& recipe, const Dataset& data, const std::optional<RunDirectory>& run)
    : job_(recipe.job()),
      layout_(recipe.layout()),
      rank_(job_.roles.rank_of(job_.task).value()),

      batches_(data, job_.settings.train.seed, rank_, job_.roles.trainers.size()),
      replica_(recipe, open_devices(recipe.device(), job_.settings.network.timeout), rank_),
      client_(recipe.link_options(static_cast<std::uint32_t>(rank_)), layout_,
              job_.server_addresses()),
      exchanger_(replica_, client_, layout_, schedule_of(recipe, rank_)) {
  if (run) optimizer_file_ = run->optimizer_file(short_name(job_.task));
  if (!recipe.device().warning.empty()) log::warning(recipe.device().warning);
  log::info(fmt::format("training on {} ({}); communication period {}, moving rate {:.4g}",
                        describe(recipe.device()), replica_.device().description(),
                        job_.settings.elastic.communication_period, recipe.moving_rate()));
}

ExitCode Trainer::run(const std::function<bool()>& should_stop) {
  CenterView view;
  try {
    view = take_part(should_stop);
  } catch (const std::exception& failure) {
    // Trouble with peers or with its own config is this worker's alone; the rest ends the job.
    const auto* ours = dynamic_cast<const Error*>(&failure);
    const bool fatal = ours == nullptr || ours->code() == ExitCode::kFailed;
    presence_.activity = fatal ? Activity::kFailed : Activity::kLeft;
    client_.leave(presence_, failure.what());
    throw;
  }
  presence_.activity = Activity::kLeft;
  client_.leave(presence_, {});
  log::info(fmt::format("leaving after {} steps and {} exchanges", presence_.work.steps,
                        presence_.work.exchanges));
  if (!view.ending() || view.state.outcome == Outcome::kInterrupted) return stop_exit_code();
  if (view.state.outcome != Outcome::kFinished && job_.task != job_.roles.chief) {
    throw Error("the job failed: " + client_.reason(), protocol::exit_code(view.state.outcome));
  }
  return protocol::exit_code(view.state.outcome);
}

CenterView Trainer::take_part(const std::function<bool()>& should_stop) {
  const Duration timeout = job_.settings.network.timeout;
  const CenterView opened = client_.require(
      "the chief to open the job", timeout,
      [&](const auto& v) { return v.generation != 0 || v.ending() || should_stop(); });
  const CenterView joined = client_.require(
      "an earlier process with this task's index to fall silent", timeout + protocol::kLease,
      [&](const auto& v) { return v.admitted || v.ending() || should_stop(); });
  if (joined.ending() || should_stop()) return joined;
  presence_.generation = opened.generation;
  client_.announce(presence_, true);
  exchanger_.adopt_center();

  const std::uint64_t samples_before =
      joined.state.earlier.samples / job_.roles.trainers.size() + joined.rank_samples;
  batches_.seek(samples_before);
  if (optimizer_file_ && samples_before > 0) restore_optimizer(*optimizer_file_, layout_, replica_);

  const CenterView view = train(should_stop);
  if (presence_.work.steps == 0 || view.state.outcome == Outcome::kFailed) return view;
  report(view, true);
  if (optimizer_file_) save_optimizer(*optimizer_file_, layout_, replica_);
  exchanger_.settle();
  presence_.work.exchanges = exchanger_.exchanges();
  presence_.work.wire_bytes = client_.view().wire_bytes;
  return view;
}

CenterView Trainer::train(const std::function<bool()>& should_stop) {
  protocol::Work& work = presence_.work;
  presence_.wanted_steps = 2;  // Until the speed is known.
  Instant saved_at = Clock::now();
  while (true) {
    const CenterView view = client_.view();
    if (view.ending() || should_stop()) return view;
    if (work.steps >= view.step_limit) {
      client_.announce(presence_, true);
      client_.require("the other workers to finish their steps",
                      job_.settings.network.timeout + protocol::kLease, [&](const CenterView& v) {
                        return v.step_limit > work.steps || v.ending() || should_stop();
                      });
      continue;
    }
    if (work.steps == 0) first_step_at_ = Clock::now();
    exchanger_.step(batches_);
    ++work.steps;
    work.samples += job_.settings.train.samples_a_step();
    const Instant now = Clock::now();
    work.seconds = to_seconds(now - first_step_at_);
    report(view, false);
    if (optimizer_file_ && now - saved_at > job_.settings.checkpoint.interval) {
      save_optimizer(*optimizer_file_, layout_, replica_);
      saved_at = Clock::now();
    }
  }
}

void Trainer::report(const CenterView& view, bool last) {
  protocol::Work& work = presence_.work;
  const Measures running = replica_.measures(last);
  if (!std::isfinite(running.score.loss_sum)) {
    throw Error(
        fmt::format("training diverged: the loss is not finite after {} steps; lower "
                    "optimizer.learning_rate, or scale the inputs",
                    work.steps));
  }
  work.scored = running.samples;
  work.loss_sum = running.score.loss_sum;
  work.correct = running.score.correct;
  work.norms = running.norms;
  work.squared_norms = running.squared_norms;
  work.exchanges = exchanger_.exchanges();
  work.wire_bytes = view.wire_bytes;
  work.stall_seconds = to_seconds(exchanger_.stall());
  // Enough to step on until the next heartbeats have been answered.
  const double ahead_seconds = 1 + 2 * to_seconds(view.round_trip);
  const double steps_a_second = static_cast<double>(work.steps) / std::max(work.seconds, 1e-6);
  presence_.wanted_steps = 1 + static_cast<std::uint64_t>(steps_a_second * ahead_seconds);
  client_.announce(presence_, false);
}

}  // namespace easgd::worker
