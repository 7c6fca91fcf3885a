#include "worker/round_clock.h"

namespace easgd::worker {

bool RoundClock::is_due(Mark now, std::uint64_t period) {
  if (!last_) {
    last_ = now;
    std::ranges::fill(sent_, now);
    due_at_.reset();
  }
  // At the step that ends nearest to the time.
  if (due_at_) return now.time + from_seconds(step_seconds_.value() / 2) >= *due_at_;
  return (now.steps + 1 - last_->steps) * sent_.size() >= period;
}

double RoundClock::least_seconds() const {
  // A reply is applied by a step, so it is never less than one late.
  return least_delays_ * std::max(delay_seconds_.value(), step_seconds_.value());
}

std::uint64_t RoundClock::least_period() const {
  const double step = step_seconds_.value();
  return step > 0 ? static_cast<std::uint64_t>(least_seconds() / step) : 0;
}

protocol::Pace RoundClock::send(std::size_t fragment, Mark now, std::uint64_t period) {
  const auto steps = static_cast<double>(now.steps - sent_[fragment].steps);
  const double seconds = to_seconds(now.time - sent_[fragment].time);
  const bool is_measured = steps > 0 && seconds > 0;
  if (is_measured && fragment == 0) step_seconds_.note(seconds / steps);
  last_ = sent_[fragment] = now;
  const double wish =
      std::max(static_cast<double>(period) * step_seconds_.value(), least_seconds());
  // A change that spans many rounds is mostly progress that the center has made since.
  constexpr double kFreshRounds = 2;
  const double fresh = round_seconds_ > 0 && is_measured
                           ? std::min(kFreshRounds * round_seconds_ / seconds, 1.0)
                           : 1;
  return pace_ = {pace_.exchange + 1,
                  is_measured ? static_cast<float>(fresh * samples_a_step_ * steps / seconds) : 0,
                  std::min(static_cast<float>(wish), protocol::kMaxRoundSeconds),
                  static_cast<std::uint32_t>(sent_.size())};
}

protocol::Pace RoundClock::last_pace() {
  restart();
  ++pace_.exchange;
  return pace_;
}

void RoundClock::hear(const std::optional<protocol::RoundTiming>& timing, Instant ended_at) {
  if (!last_) return;
  const double lead = timing ? timing->lead_seconds : 0;
  const double delay = to_seconds(ended_at - last_->time) - std::max(lead, 0.0);
  if (timing) {
    round_seconds_ = timing->round_seconds;
    delay_seconds_.note(delay);
  }
  const double blocked = blocks() ? delay : 0;
  due_at_.reset();
  if (round_seconds_ > 0)
    due_at_ = last_->time +
              from_seconds(lead + blocked + round_seconds_ / static_cast<double>(sent_.size()));
  if (!blocks()) return;
  for (Mark& mark : sent_) mark.time += ended_at - last_->time;
}

}  // namespace easgd::worker
