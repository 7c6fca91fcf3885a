#include "easgd/optimizers/pipeline.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/error.h"

namespace easgd {

const Slot* OptimizerPipeline::slot_of(std::size_t variable, std::size_t slot) const {
  const std::vector<Slot>& own = inners_[inner_of_[variable]].slots;
  return slot >= inner_slots_ ? &slots_[slot] : slot < own.size() ? &own[slot] : nullptr;
}

std::string OptimizerPipeline::host_only_optimizer() const {
  for (const Inner& each : inners_) {
    if (each.is_in_replica && !each.optimizer->runs_on_gpu())
      return Options(each.options).text("name");
  }
  return {};
}

bool OptimizerPipeline::uses_ftrl(bool or_rows) const {
  return std::ranges::any_of(inners_, [&](const Inner& each) {
    return std::holds_alternative<kernels::Ftrl>(each.rule) && (or_rows || each.is_in_replica);
  });
}

double OptimizerPipeline::plain_rate() const {
  const Inner& first = inners_.front();
  return std::holds_alternative<kernels::Sgd>(first.rule) ? first.fused->spec().learning_rate : 0;
}

kernels::Rates OptimizerPipeline::rates_of(const Inner& inner, const StepTime& time) const {
  kernels::Rates rates =
      inner.fused != nullptr ? inner.fused->rates(time.number, time.rate_factor) : kernels::Rates{};
  if (weight_decay_ > 0) {
    rates.decay += static_cast<float>(weight_decay_ * inner.optimizer->learning_rate().value_or(0) *
                                      time.rate_factor);
  }
  return rates;
}

OptimizerPipeline::AllRates OptimizerPipeline::rates(const StepTime& time) const {
  AllRates all;
  for (std::size_t i = 0; i < inners_.size(); ++i) all.at(i) = rates_of(inners_[i], time);
  return all;
}

bool OptimizerPipeline::can_skip_rows() const {
  return why_not_lazy_.empty() && rho_ == 0 && l2_ == 0;
}

/// Calls visit(begin, end, treatment, their optimizer's number) for each run of variables that are
/// treated alike.
template <class Visit>
void OptimizerPipeline::each_part(std::span<const GradientRows> by_rows, const Visit& visit) const {
  if (!can_skip_rows()) by_rows = {};
  std::size_t begin = 0;
  Treatment current = Treatment::kNothing;
  std::size_t inner = 0;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const Policy policy = variables_[i].options.policy;
    const bool has_rows = !by_rows.empty() && by_rows.front().variable == i;
    if (has_rows) by_rows = by_rows.subspan(1);
    const Treatment own =
        policy == Policy::kFrozen || (policy == Policy::kByRows && !sparse_tables_.empty())
            ? Treatment::kNothing
        : has_rows || policy == Policy::kAveraged ? Treatment::kOnlyElastic
                                                  : Treatment::kStep;
    if (own == current && inner_of_[i] == inner) continue;
    if (current != Treatment::kNothing) visit(begin, variables_[i].offset, current, inner);
    inner = inner_of_[i];
    begin = variables_[i].offset;
    current = own;
  }
  if (current != Treatment::kNothing) visit(begin, arena_size_, current, inner);
}

kernels::Update OptimizerPipeline::update_of(const PipelineMemory& memory, std::size_t begin,
                                             std::size_t end) const {
  kernels::Update update{.count = end - begin,
                         .weights = memory.weights + begin,
                         .gradients = memory.gradients + begin,
                         .staging = memory.staging + begin};
  for (std::size_t i = 0; i < std::min(inner_slots_, update.slots.size()); ++i) {
    update.slots.at(i) = memory.slots[i].data() + begin;
  }
  if (momentum_) update.lookahead = {memory.slots.back().data() + begin, *momentum_};
  return update;
}

void OptimizerPipeline::condition(kernels::Device& device, const PipelineMemory& memory,
                                  std::span<const GradientRows> rows) const {
  const auto each_stepped = [&](const auto& visit) {
    each_part(rows,
              [&](std::size_t begin, std::size_t end, Treatment treatment, std::size_t /*inner*/) {
                if (treatment == Treatment::kStep) visit(begin, end);
              });
  };
  const bool pulls = rho_ != 0 || l2_ != 0;
  each_stepped([&](std::size_t first, std::size_t last) {
    for (const Run& run : runs_) {
      const std::size_t begin = std::max(first, run.begin);
      const std::size_t end = std::min(last, run.end);
      if (begin >= end || (!pulls && run.multiplier == 1)) continue;
      device.condition({end - begin, memory.gradients + begin, run.multiplier,
                        pulls ? memory.weights + begin : nullptr, l2_,
                        rho_ != 0 ? memory.center_copy + begin : nullptr,
                        static_cast<float>(rho_)});
    }
  });
  for (const GradientRows& each : rows) {
    const float multiplier = multipliers_[each.variable];
    if (multiplier != 1) device.condition({each.count * width_of(each), each.values, multiplier});
  }
  if (!clip_norm_) return;

  // As in TensorFlow, the repeats of a row enter the norm one by one.
  const auto each_array = [&](const auto& visit) {
    each_stepped([&](auto begin, auto end) { visit(memory.gradients + begin, end - begin); });
    for (const GradientRows& each : rows) visit(each.values, each.count * width_of(each));
  };
  device.clear(memory.squared_norm, sizeof(double));
  each_array([&](float* values, std::size_t count) {
    device.add_squares(values, count, memory.squared_norm);
  });
  each_array([&](float* values, std::size_t count) {
    device.condition({.count = count,
                      .gradients = values,
                      .squared_norm = memory.squared_norm,
                      .limit = *clip_norm_});
  });
}

void OptimizerPipeline::step_plug_in(kernels::Device& device, const PipelineMemory& memory,
                                     const StepTime& time, const Inner& inner,
                                     Extent extent) const {
  const std::size_t size = extent.end - extent.begin;
  std::vector<std::span<float>> slots;
  for (std::size_t i = 0; is_mixed_ && i < inner.slots.size(); ++i)
    slots.push_back(memory.slots[i].subspan(extent.begin, size));
  try {
    inner.optimizer->step({{memory.weights + extent.begin, size},
                           {memory.gradients + extent.begin, size},
                           is_mixed_ ? slots : memory.slots,
                           time.number,
                           static_cast<float>(time.rate_factor),
                           device.native_stream(),
                           &device});
  } catch (const std::exception& failure) {
    throw Error(fmt::format("the optimizer failed at step {}: {}", time.number, failure.what()));
  }
}

void OptimizerPipeline::run(kernels::Device& device, const PipelineMemory& memory,
                            const StepTime& time, kernels::ElasticPass elastic,
                            std::span<const GradientRows> rows) const {
  const auto in_replica = rows.first(std::ranges::count_if(
      rows, [&](const GradientRows& each) { return each.variable < variables_.size(); }));
  const auto spread = in_replica.first(can_skip_rows() ? 0 : in_replica.size());
  for (const GradientRows& each : spread) {
    const Variable& table = variables_[each.variable];
    device.clear(table.in(memory.gradients), table.size * sizeof(float));
  }
  condition(device, memory, rows);
  for (const GradientRows& each : spread) {  // A step at a rate of -1 adds the rows to the arena.
    device.update({.rule = kernels::Sgd{},
                   .count = each.count,
                   .weights = variables_[each.variable].in(memory.gradients),
                   .gradients = each.values,
                   .rates = {-1},
                   .rows = {each.uses, width_of(each)}});
  }

  const auto step_of = [&](std::size_t begin, std::size_t end, std::size_t inner) {
    kernels::Update update = update_of(memory, begin, end);
    update.rule = inners_[inner].rule;
    update.rates = rates_of(inners_[inner], time);
    update.live_rates = time.live_rates != nullptr ? time.live_rates + inner : nullptr;
    return update;
  };
  for (const GradientRows& each : in_replica.subspan(spread.size())) {
    const std::size_t begin = variables_[each.variable].offset;
    kernels::Update update = step_of(begin, begin + each.count, inner_of_[each.variable]);
    update.gradients = each.values;
    update.rows = {each.uses, width_of(each)};
    device.update(update);
  }
  if (!is_fused_) {
    each_part(rows,
              [&](std::size_t begin, std::size_t end, Treatment treatment, std::size_t inner) {
                if (treatment != Treatment::kStep) return;
                const bool is_plug_in = inners_[inner].fused == nullptr;
                if (weight_decay_ > 0 || !is_plug_in) device.update(step_of(begin, end, inner));
                if (is_plug_in && is_mixed_)
                  step_plug_in(device, memory, time, inners_[inner], {begin, end});
              });
    if (!is_mixed_) step_plug_in(device, memory, time, inners_.front(), {0, arena_size_});
    return pass(device, memory, elastic);
  }
  each_part(rows, [&](std::size_t begin, std::size_t end, Treatment treatment, std::size_t inner) {
    const bool steps = treatment == Treatment::kStep;
    kernels::Update update = steps ? step_of(begin, end, inner) : update_of(memory, begin, end);
    update.elastic = elastic;
    if (steps || elastic.apply || elastic.snapshot) device.update(update);
  });
}

void OptimizerPipeline::pass(kernels::Device& device, const PipelineMemory& memory,
                             kernels::ElasticPass elastic, sync::Fragment fragment) const {
  if (!elastic.apply && !elastic.snapshot) return;
  each_exchanged(fragment, [&](std::size_t begin, std::size_t end) {
    kernels::Update update = update_of(memory, begin, end);
    update.elastic = elastic;
    device.update(update);
  });
}

}  // namespace easgd
