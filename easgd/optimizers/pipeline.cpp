#include "easgd/optimizers/pipeline.h"

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "easgd/base/text.h"
#include "easgd/config/node.h"

namespace easgd {

OptimizerPipeline::OptimizerPipeline(std::unique_ptr<Optimizer> inner, Options options,
                                     const VariableRegistry& variables, const Settings& settings,
                                     double moving_rate)
    : inner_(std::move(inner)),
      fused_(dynamic_cast<const FusedOptimizer*>(inner_.get())),
      rule_(fused_ != nullptr ? fused_->spec().rule : kernels::NoRule{}),
      slots_(inner_->slots()),
      inner_slots_(slots_.size()),
      variables_(variables.variables()),
      arena_size_(variables.arena_size()),
      multipliers_(variables_.size(), 1) {
  const ElasticSettings& elastic = settings.elastic;
  const std::vector<std::string> taken = options.node().known_keys;
  const auto given = [&](const char* key) {
    return std::count(taken.begin(), taken.end(), key) == 0 && options.has(key);
  };
  const auto rate_for = [&](const char* key, const char* user) {
    const auto rate = inner_->learning_rate();
    if (!rate)
      options.fail(key, fmt::format("{} needs an optimizer that gives its learning_rate()", user));
    return rate.value_or(0);
  };
  if (given("gradient_multipliers")) read_multipliers(options.section("gradient_multipliers"));
  if (given("clip_norm"))
    clip_norm_ = static_cast<float>(options.number("clip_norm", {1e-30, 1e18}));
  if (given("l2")) l2_ = static_cast<float>(options.number("l2", {0, 1e30}));
  if (given("weight_decay")) {
    const double rate = rate_for("weight_decay", "it");
    weight_decay_ = options.number("weight_decay", {0, 1 / rate, false, true});
  }
  if (given("schedule")) {
    rate_for("schedule", "it");
    schedule_ = Schedule(options.section("schedule"));
    has_schedule_ = true;
  }
  rho_ = elastic.rho ? *elastic.rho : moving_rate / rate_for("", "elastic.rho: tensorflow");
  if (const std::string& key = elastic.algorithm().step_momentum; !key.empty()) {
    if (fused_ == nullptr)
      options.fail("",
                   "elastic.algorithm: " + elastic.algorithm_name + " needs a built-in optimizer");
    add_momentum(elastic.options.at(key));
  }

  std::set<std::string> names;
  for (const Slot& slot : slots_) {
    if (names.insert(slot.name).second) continue;
    options.fail(
        "", fmt::format("has two slots named \"{}\", which could not both be saved", slot.name));
  }
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (i > 0 && multipliers_[i] == multipliers_[i - 1]) continue;
    if (i > 0) runs_.back().end = variables_[i].offset;
    runs_.push_back({variables_[i].offset, arena_size_, multipliers_[i]});
  }
  choose_tables(settings);
}

void OptimizerPipeline::choose_tables(const Settings& settings) {
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const std::size_t begin = variables_[i].offset;
    const auto extend = [&](std::vector<Extent>& extents) {
      if (extents.empty() || extents.back().end != begin) extents.push_back({begin});
      extents.back().end = i + 1 < variables_.size() ? variables_[i + 1].offset : arena_size_;
    };
    const Policy policy = variables_[i].options.policy;
    if (policy == Policy::kFrozen) continue;
    extend(exchanged_);
    policy == Policy::kByRows ? sparse_tables_.push_back(i) : extend(outside_tables_);
  }
  const ElasticSettings& elastic = settings.elastic;
  why_dense_ = sparse_tables_.empty()               ? ""
               : !elastic.sparse                    ? "elastic.sparse is false"
               : elastic.algorithm().is_synchronous ? "the algorithm is synchronous"
               : settings.train.deterministic       ? "train.deterministic is set"
               : fused_ == nullptr                  ? "a plug-in's optimizer moves every row"
               : !fused_->spec().lazy ? "the optimizer moves every row; set optimizer.lazy: true"
               : !can_skip_rows()     ? "elastic.rho and optimizer.l2 move every row"
                                      : "";
  if (!why_dense_.empty()) sparse_tables_.clear();
  if (!sparse_tables_.empty()) exchanged_ = outside_tables_;
}

void OptimizerPipeline::read_multipliers(Options options) {
  std::vector<bool> taken(variables_.size());
  std::vector<std::string> names;
  for (const Variable& variable : variables_) names.push_back(variable.name);
  for (const std::string& pattern : options.keys()) {
    if (!options.has(pattern)) continue;
    const auto factor = static_cast<float>(options.number(pattern, {-1e30, 1e30}));
    bool matches = false;
    bool counts = false;
    for (std::size_t i = 0; i < names.size(); ++i) {
      if (::fnmatch(pattern.c_str(), names[i].c_str(), 0) != 0) continue;
      matches = true;
      if (taken[i]) continue;
      taken[i] = counts = true;
      multipliers_[i] = factor;
    }
    if (counts) continue;
    options.fail(
        pattern,
        matches ? "matches only variables that an earlier pattern has taken; put it first"
                : fmt::format("matches no variable; did you mean \"{}\"? A * stands for any text",
                              nearest(pattern, names)));
  }
}

void OptimizerPipeline::add_momentum(double momentum) {
  momentum_ = static_cast<float>(momentum);
  if (const auto* own = std::get_if<kernels::Momentum>(&rule_)) {
    momentum_ = own->momentum;  // Instead of on top of it.
    rule_ = kernels::Sgd{};
    slots_.clear();
    inner_slots_ = 0;
  }
  slots_.push_back({"velocity"});
}

double OptimizerPipeline::plain_rate() const {
  return std::holds_alternative<kernels::Sgd>(rule_) ? fused_->spec().learning_rate : 0;
}

kernels::Rates OptimizerPipeline::rates(const StepTime& time) const {
  kernels::Rates rates =
      fused_ != nullptr ? fused_->rates(time.number, time.rate_factor) : kernels::Rates{};
  if (weight_decay_ > 0) {
    rates.decay +=
        static_cast<float>(weight_decay_ * inner_->learning_rate().value_or(0) * time.rate_factor);
  }
  return rates;
}

bool OptimizerPipeline::can_skip_rows() const {
  return fused_ != nullptr && fused_->spec().lazy && rho_ == 0 && l2_ == 0;
}

std::size_t OptimizerPipeline::width_of(const GradientRows& rows) const {
  const Variable& table = variables_[rows.variable];
  return table.size / table.shape.front();
}

/// Calls visit(begin, end, treatment) for each run of variables that are treated alike.
template <class Visit>
void OptimizerPipeline::each_part(std::span<const GradientRows> by_rows, const Visit& visit) const {
  if (!can_skip_rows()) by_rows = {};
  std::size_t begin = 0;
  Treatment current = Treatment::kNothing;
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const Policy policy = variables_[i].options.policy;
    const bool has_rows = !by_rows.empty() && by_rows.front().variable == i;
    if (has_rows) by_rows = by_rows.subspan(1);
    const Treatment own =
        policy == Policy::kFrozen || (policy == Policy::kByRows && !sparse_tables_.empty())
            ? Treatment::kNothing
        : has_rows || policy == Policy::kAveraged ? Treatment::kOnlyElastic
                                                  : Treatment::kStep;
    if (own == current) continue;
    if (current != Treatment::kNothing) visit(begin, variables_[i].offset, current);
    begin = variables_[i].offset;
    current = own;
  }
  if (current != Treatment::kNothing) visit(begin, arena_size_, current);
}

kernels::Update OptimizerPipeline::update_of(const PipelineMemory& memory, std::size_t begin,
                                             std::size_t end) const {
  kernels::Update update{.count = end - begin,
                         .weights = memory.weights + begin,
                         .gradients = memory.gradients + begin,
                         .staging = memory.staging + begin};
  for (std::size_t i = 0; fused_ != nullptr && i < inner_slots_; ++i) {
    update.slots.at(i) = memory.slots[i].data() + begin;
  }
  if (momentum_) update.lookahead = {memory.slots.back().data() + begin, *momentum_};
  return update;
}

void OptimizerPipeline::condition(kernels::Device& device, const PipelineMemory& memory,
                                  std::span<const GradientRows> rows) const {
  const auto each_stepped = [&](const auto& visit) {
    each_part(rows, [&](std::size_t begin, std::size_t end, Treatment treatment) {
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

void OptimizerPipeline::run(kernels::Device& device, const PipelineMemory& memory,
                            const StepTime& time, kernels::ElasticPass elastic,
                            std::span<const GradientRows> rows) const {
  const auto spread = can_skip_rows() ? std::span<const GradientRows>() : rows;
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

  const auto step_of = [&](std::size_t begin, std::size_t end) {
    kernels::Update update = update_of(memory, begin, end);
    update.rule = rule_;
    update.rates = rates(time);
    update.live_rates = time.live_rates;
    return update;
  };
  if (fused_ == nullptr) {
    each_part(rows, [&](std::size_t begin, std::size_t end, Treatment treatment) {
      if (weight_decay_ > 0 && treatment == Treatment::kStep) device.update(step_of(begin, end));
    });
    try {
      inner_->step({{memory.weights, arena_size_},
                    {memory.gradients, arena_size_},
                    memory.slots,
                    time.number,
                    static_cast<float>(time.rate_factor),
                    device.native_stream(),
                    &device});
    } catch (const std::exception& failure) {
      throw Error(fmt::format("the optimizer failed at step {}: {}", time.number, failure.what()));
    }
    return pass(device, memory, elastic);
  }
  for (const GradientRows& each : can_skip_rows() ? rows : std::span<const GradientRows>()) {
    const std::size_t begin = variables_[each.variable].offset;
    kernels::Update update = step_of(begin, begin + each.count);
    update.gradients = each.values;
    update.rows = {each.uses, width_of(each)};
    device.update(update);
  }
  each_part(rows, [&](std::size_t begin, std::size_t end, Treatment treatment) {
    const bool steps = treatment == Treatment::kStep;
    kernels::Update update = steps ? step_of(begin, end) : update_of(memory, begin, end);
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
