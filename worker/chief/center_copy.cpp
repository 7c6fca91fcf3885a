#include "worker/chief/center_copy.h"

#include <cmath>
#include <utility>

#include "kernels/cpu/flat.h"

namespace easgd::worker {

using protocol::Operation;

CenterCopy::CenterCopy(const Training& training, RunStore& store)
    : training_(training),
      store_(store),
      manifest_(store.start().checkpoint.value_or(Manifest())),
      saved_(manifest_),
      slots_step_(manifest_.work.steps) {
  for (const std::string& slot : training.job().settings.elastic.algorithm().slots)
    slots_.push_back(store.shard_state().at(slot).data());
  for (const std::size_t table : training.groups()[sync::kTables].variables) {
    tables_.push_back({.variable = table,
                       .known = training.layout().variables()[table].in(store.center().data())});
  }
}

void CenterCopy::open(const DataRecord& data) {
  manifest_.data = data;
  earlier_ = manifest_.work;
  first_done_ = saved_done_ = data.coverage.done;
  slots_step_ = manifest_.work.steps;
  has_news_ = true;
}

void CenterCopy::join(const protocol::JobDirective& directive) {
  DataRecord jobs{directive.cut,
                  directive.fingerprint,
                  {},
                  directive.earlier_passes,
                  directive.earlier_samples,
                  directive.earlier_steps,
                  directive.content};
  if (manifest_.data && manifest_.data->has_cut_of(jobs) &&
      manifest_.data->earlier_passes == jobs.earlier_passes &&
      manifest_.data->earlier_steps == jobs.earlier_steps &&
      manifest_.data->content == jobs.content)
    jobs.coverage = manifest_.data->coverage;
  manifest_.data = jobs;
  saved_done_ = jobs.coverage.done;
  earlier_ = directive.earlier;
  has_news_ = true;
}

void CenterCopy::note_saved() {
  is_unsaved_ = false;
  saved_ = manifest_;
  saved_done_ = manifest_.data->coverage.done;
  has_news_ = true;
}

void CenterCopy::return_to_checkpoint() {
  is_unsaved_ = false;
  manifest_.work = saved_.work;
  if (saved_.data) {
    manifest_.data = saved_.data;
  } else if (manifest_.data) {
    manifest_.data->coverage.done.clear();
  }
}

void CenterCopy::note_first_loss(double loss) {
  if (manifest_.first_loss == 0 && std::isfinite(loss)) manifest_.first_loss = loss;
}

void CenterCopy::fill() {
  if (!was_pulled_) store_.make_first_weights();
}

void CenterCopy::seed(Turn& turn) {
  fill();
  turn.start(0, {Operation::kSeed, store_.center().data()});
}

void CenterCopy::lend_frozen(Turn& turn) {
  turn.start(
      0, {.operation = Operation::kLend, .arena = store_.center().data(), .takes_frozen = true});
}

void CenterCopy::take_frozen(Turn& turn) {
  turn.start(
      0, {.operation = Operation::kPull, .arena = store_.center().data(), .takes_frozen = true});
}

std::uint64_t CenterCopy::hash_frozen() {
  return manifest_.frozen_hash =
             hash_of_frozen(training_.layout().variables(), store_.center().data());
}

double CenterCopy::slots_left(const CenterView& view) const {
  const double periods =
      static_cast<double>(view.job_step() - std::min(view.job_step(), slots_step_)) /
      static_cast<double>(training_.job().settings.elastic.communication_period) /
      std::max(view.working, 1U);
  const sync::Algorithm& algorithm = training_.job().settings.elastic.algorithm();
  return std::pow(algorithm.state_decay(training_.groups()[sync::kWeights].method), periods);
}

bool CenterCopy::has_faded_slots(const Turn& turn) const {
  return !slots_.empty() && turn.now >= next_slots_ && slots_left(turn.view) < 0.6;
}

void CenterCopy::restore(Turn& turn) {
  // Old momentum would push the center where it once had to go, so give only what would be left.
  for (float* slot : slots_) {
    for (const std::size_t index : training_.groups()[sync::kWeights].variables) {
      const Variable& each = training_.layout().variables()[index];
      kernels::cpu::scale_floats(each.in(slot), each.in(slot),
                                 static_cast<float>(slots_left(turn.view)), each.size);
    }
  }
  slots_step_ = std::max(slots_step_, turn.view.job_step());
  // Every replica began with the generation's first rows, and may know newer ones.
  const std::uint64_t steps = manifest_.work.steps;
  turn.start(0, {.operation = Operation::kRestore,
                 .groups = &training_.groups(),
                 .tables = std::span(tables_).first(steps > earlier_.steps ? tables_.size() : 0),
                 .run_step = steps,
                 .slots = slots_});
}

void CenterCopy::begin_pull(Turn& turn, Parts parts, const protocol::Work& work) {
  parts_ = parts;
  pulled_at_ = turn.now;
  pulled_work_ = work;
  pulled_ledger_ = turn.view.ledger;
  pulled_center_ = turn.view.center;
  turn.start(0, {.operation = Operation::kPull,
                 .arena = parts != Parts::kSlots ? store_.center().data() : nullptr,
                 .groups = &training_.groups(),
                 .run_step = std::max(work.steps, manifest_.work.steps),
                 .slots = std::span(slots_).first(parts != Parts::kCenter ? slots_.size() : 0)});
}

bool CenterCopy::end_pull(const Turn& turn) {
  constexpr int kRestsAPull = 10;
  if (parts_ != Parts::kCenter)
    next_slots_ = turn.now + std::max<Duration>(std::chrono::seconds(1),
                                                kRestsAPull * (turn.now - pulled_at_));
  if (!turn.view.transfers[0].result.whole || turn.view.center != pulled_center_) return false;
  if (parts_ != Parts::kCenter) slots_step_ = pulled_work_.steps;
  if (parts_ == Parts::kSlots) return true;
  was_pulled_ = true;
  is_unsaved_ = is_unsaved_ || pulled_work_.steps > manifest_.work.steps;
  manifest_.work += pulled_work_.beyond(manifest_.work);
  manifest_.data->coverage = pulled_ledger_->coverage;
  has_news_ = true;
  return true;
}

std::uint64_t CenterCopy::beyond(const IntervalSet& positions) const {
  IntervalSet more = manifest_.data->coverage.done;
  more.remove(positions);
  return more.count();
}

void CenterCopy::report(Turn& turn) {
  const CenterView& view = turn.view;
  // A table's rows have come back from the copy. Other weights come from replicas.
  const bool vouches = has_tables() && view.whole && !view.wants_restore &&
                       (view.confirmed || (vouches_ && holdings_.center == view.center));
  if (!has_news_ && holdings_.center == view.center && vouches == vouches_) return;
  has_news_ = false;
  vouches_ = vouches;
  const Coverage& coverage = manifest_.data->coverage;
  holdings_ = {view.center, view.first_incarnation, first_done_, saved_done_};
  if (vouches) holdings_.delivered.add(coverage.done);
  for (std::uint32_t part = 0; part < coverage.lengths.size(); ++part) {
    if (coverage.lengths[part] != kUnknownLength)
      holdings_.lengths.emplace_back(part, coverage.lengths[part]);
  }
  turn.effects.holdings = &holdings_;
  turn.effects.recalled = manifest_.work.beyond(earlier_);
}

}  // namespace easgd::worker
