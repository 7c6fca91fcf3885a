#include "worker/chief/recorder.h"

#include <fmt/chrono.h>
#include <fmt/format.h>
#include <unistd.h>

#include <cmath>
#include <cstdio>

#include "easgd/base/limits.h"
#include "easgd/base/log.h"
#include "easgd/base/signals.h"
#include "easgd/metrics/gauges.h"

namespace easgd::worker {
namespace {

/// A line that Katib's default collector reads. It would take `nan` for an empty value.
void print_pairs(const protocol::Work& done, const Scalars& scalars, bool with_time) {
  std::string line;
  if (with_time) {
    const double now = wall_seconds();
    line = fmt::format("{:%FT%T}.{:06}Z ", fmt::gmtime(static_cast<std::time_t>(now)),
                       static_cast<int>(1e6 * (now - std::floor(now))));
  }
  for (const auto& [name, value] : scalars) {
    if (std::isfinite(value)) line += fmt::format("{}={:.6g} ", name, value);
  }
  line += fmt::format("steps={} train_seconds={:.3f} wire_bytes={}\n", done.steps, done.seconds,
                      done.wire_bytes);
  std::fputs(line.c_str(), stdout);
  std::fflush(stdout);
}

}  // namespace

Recorder::Recorder(Training& training, const std::optional<RunDirectory>& run,
                   const FolderClaim* claim, bool may_lack_data)
    : pipeline_(training.pipeline()),
      settings_(training.job().settings.metrics),
      prints_(settings_.print.value_or(::isatty(STDOUT_FILENO) == 0)),
      leads_(claim != nullptr),
      may_lack_data_(may_lack_data),
      metrics_(run, claim),
      best_(training, run, claim),
      progress_(2 * settings_.summary_interval) {
  with_data([&] { scorer_ = training.make_scorer(); });
}

void Recorder::with_data(const std::function<void()>& use) {
  try {
    use();
  } catch (const InputError& failure) {
    if (!may_lack_data_) throw;
    log::warning(std::string("the center will not be scored: ") + failure.what());
    scorer_ = {};
  }
}

void Recorder::observe(const protocol::Status& status, bool summarize) {
  if (leads_) metrics_.collect();
  progress_.observe(status);
  const protocol::Work& done = progress_.done();
  gauges::set("job_steps_total", "The steps of all workers.", done.steps);
  gauges::set("job_samples_total", "The samples of all workers.", done.samples);
  gauges::set("job_workers", "The workers that are training.", status.working);
  if (progress_.has_budget())
    gauges::set("job_budget_steps", "The steps at which the job ends.", progress_.total_steps());
  if (!summarize || !progress_.has_figures() || done.steps <= summarized_steps_) return;
  summarized_steps_ = done.steps;
  const double rate = pipeline_.inner().learning_rate().value_or(NAN) *
                      pipeline_.schedule().factor(done.steps - 1, progress_.total_steps());
  gauges::set("job_loss", "The loss of all workers' latest batches.", progress_.loss());
  metrics_.write("train", done,
                 {{"loss", progress_.loss()},
                  {"accuracy", progress_.accuracy()},
                  {"learning_rate", rate},
                  {"gradient_norm", progress_.gradient_norm()},
                  {"distance_to_center", progress_.distance()},
                  {"samples_per_second", progress_.samples_per_second()},
                  {"stall_fraction", progress_.stall_fraction()},
                  {"bytes_per_second", progress_.bytes_per_second()},
                  {"achieved_period", progress_.period()}});
}

std::uint64_t Recorder::steps_between_scores() const {
  std::uint64_t steps = settings_.eval_steps.value_or(protocol::kNoBudget);
  if (settings_.eval_points && progress_.total_steps() > 0)
    steps = std::min(steps, (progress_.total_steps() - 1) / *settings_.eval_points + 1);
  return steps;
}

bool Recorder::is_score_due(std::uint64_t steps, Instant now) {
  if (!scored_at_) scored_at_ = now;
  if (!scorer_ || steps <= scored_steps_) return false;
  return steps / steps_between_scores() > scored_steps_ / steps_between_scores() ||
         (settings_.eval_interval && now - *scored_at_ >= *settings_.eval_interval);
}

void Recorder::pass_score(std::uint64_t steps) {
  scored_at_.reset();
  scored_steps_ = steps;
}

std::optional<Evaluation> Recorder::score(std::span<const float> center, bool may_wait) {
  const std::size_t bytes = (copies_.size() + 1) * center.size() * sizeof(float);
  if (may_wait && settings_.eval_later && rows_ == nullptr &&
      bytes <= physical_memory_bytes() / 8) {
    copies_.push_back({progress_.done(), {center.begin(), center.end()}});
    return std::nullopt;
  }
  catch_up();
  return score_now(progress_.done(), center.data());
}

void Recorder::catch_up() {
  if (copies_.size() > 1) log::info(fmt::format("scoring {} earlier centers", copies_.size()));
  Instant deadline = Instant::max();
  for (const Copy& copy : std::exchange(copies_, {})) {
    if (stop_requested()) deadline = std::min(deadline, Clock::now() + std::chrono::seconds(5));
    if (Clock::now() < deadline) score_now(copy.done, copy.center.data());
  }
}

void Recorder::publish(const protocol::Work& done, const Scalars& scores) {
  metrics_.write("eval", done, scores);
  for (const auto& [name, value] : scores)
    gauges::set("center_" + name, "The center's latest score on the evaluation data.", value);
  if (prints_) print_pairs(done, scores, settings_.prints_time);
}

std::optional<Evaluation> Recorder::score_now(const protocol::Work& done, const float* center) {
  Evaluation score;
  if (scorer_) with_data([&] { score = scorer_(center, rows_); });
  if (!scorer_) return std::nullopt;
  publish(done, score.scalars());
  log::info(fmt::format("the center after {} steps: {}", done.steps, score.describe()));
  if (std::isfinite(score.loss)) best_.offer(score, done.steps, center, rows_);
  return score;
}

}  // namespace easgd::worker
