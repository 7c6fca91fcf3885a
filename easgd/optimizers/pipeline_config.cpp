// The half of a pipeline that reads its config.

#include <fmt/format.h>
#include <fnmatch.h>

#include <algorithm>
#include <set>

#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/optimizers/pipeline.h"

namespace easgd {

OptimizerPipeline::Inner::Inner(std::unique_ptr<Optimizer> made, Options own)
    : optimizer(std::move(made)),
      options(std::move(own)),
      fused(dynamic_cast<const FusedOptimizer*>(optimizer.get())),
      rule(fused != nullptr ? fused->spec().rule : kernels::NoRule{}),
      slots(optimizer->slots()) {
  std::set<std::string> names;
  for (const Slot& slot : slots) {
    if (names.insert(slot.name).second) continue;
    options.fail(
        "", fmt::format("has two slots named \"{}\", which could not both be saved", slot.name));
  }
}

template <class Value, class Take>
void OptimizerPipeline::assign_by_pattern(Options options, std::vector<Value>& values,
                                          const Take& take) const {
  std::vector<bool> taken(names_.size());
  for (const std::string& pattern : options.keys()) {
    if (!options.has(pattern)) continue;
    const Value value = take(pattern);
    bool matches = false;
    bool counts = false;
    for (std::size_t i = 0; i < names_.size(); ++i) {
      if (::fnmatch(pattern.c_str(), names_[i].c_str(), 0) != 0) continue;
      matches = true;
      if (taken[i]) continue;
      taken[i] = counts = true;
      values[i] = value;
    }
    if (counts) continue;
    options.fail(
        pattern,
        matches ? "matches only variables that an earlier pattern has taken; put it first"
                : fmt::format("matches no variable; did you mean \"{}\"? A * stands for any text",
                              nearest(pattern, names_)));
  }
}

OptimizerPipeline::OptimizerPipeline(std::unique_ptr<Optimizer> inner, Options options,
                                     const VariableRegistry& variables, const Settings& settings,
                                     double moving_rate, const OptimizerRegistry* registry,
                                     std::span<tables::ServerTable> server_tables)
    : variables_(variables.variables()), arena_size_(variables.arena_size()) {
  for (const Variable& each : variables_) {
    names_.push_back(each.name);
    widths_.push_back(each.shape.empty() ? 1 : each.size / each.shape.front());
  }
  for (const tables::ServerTable& each : server_tables) {
    names_.push_back(each.name + ".weight");
    widths_.push_back(each.width);
  }
  multipliers_.assign(names_.size(), 1);
  inner_of_.assign(names_.size(), 0);
  inners_.emplace_back(std::move(inner), options);

  const ElasticSettings& elastic = settings.elastic;
  const std::vector<std::string> taken = options.node().known_keys;
  const auto given = [&](const char* key) {
    return std::count(taken.begin(), taken.end(), key) == 0 && options.has(key);
  };
  const auto highest_rate = [&](const char* key, const char* user) {
    double highest = 0;
    for (const Inner& each : inners_) {
      const auto rate = each.optimizer->learning_rate();
      if (!rate)
        options.fail(key,
                     fmt::format("{} needs an optimizer that gives its learning_rate()", user));
      highest = std::max(rate.value_or(0), highest);
    }
    return highest;
  };
  if (registry != nullptr && given("variables"))
    read_optimizers(options.section("variables"), *registry);
  if (given("gradient_multipliers")) {
    Options patterns = options.section("gradient_multipliers");
    assign_by_pattern(patterns, multipliers_, [&](const std::string& pattern) {
      return static_cast<float>(patterns.number(pattern, {-1e30, 1e30}));
    });
  }
  if (given("clip_norm"))
    clip_norm_ = static_cast<float>(options.number("clip_norm", {1e-30, 1e18}));
  if (given("l2")) l2_ = static_cast<float>(options.number("l2", {0, 1e30}));
  if (given("weight_decay")) {
    const double rate = highest_rate("weight_decay", "it");
    weight_decay_ = options.number("weight_decay", {0, 1 / rate, false, true});
  }
  if (given("schedule")) {
    highest_rate("schedule", "it");
    schedule_ = Schedule(options.section("schedule"));
    has_schedule_ = true;
  }
  rho_ = elastic.rho ? *elastic.rho : moving_rate / highest_rate("", "elastic.rho: tensorflow");
  for (std::size_t table = 0; table < server_tables.size(); ++table)
    equip(server_tables[table], inners_[inner_of_[variables_.size() + table]]);
  choose_slots();
  if (const std::string& key = elastic.algorithm().step_momentum; !key.empty()) {
    if (!is_fused_ || is_mixed_) {
      options.fail("", "elastic.algorithm: " + elastic.algorithm_name +
                           " needs a built-in optimizer, the same for all dense weights");
    }
    add_momentum(elastic.options.at(key));
  }
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    if (i > 0 && multipliers_[i] == multipliers_[i - 1]) continue;
    if (i > 0) runs_.back().end = variables_[i].offset;
    runs_.push_back({variables_[i].offset, arena_size_, multipliers_[i]});
  }
  choose_tables(settings);
}

void OptimizerPipeline::read_optimizers(Options options, const OptimizerRegistry& registry) {
  assign_by_pattern(options, inner_of_, [&](const std::string& pattern) {
    if (inners_.size() == kMaxOptimizers)
      options.fail("", fmt::format("takes at most {} patterns", kMaxOptimizers - 1));
    const Options own = options.required_section(pattern);
    inners_.emplace_back(make_optimizer(registry, own), own);
    return inners_.size() - 1;
  });
}

void OptimizerPipeline::choose_slots() {
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    inners_[inner_of_[i]].is_in_replica = true;
    is_mixed_ = is_mixed_ || inner_of_[i] != 0;
  }
  for (std::size_t i = 0; i < variables_.size(); ++i) {
    const Inner& own = inners_[inner_of_[i]];
    is_fused_ = is_fused_ && own.fused != nullptr;
    for (std::size_t slot = slots_.size(); slot < own.slots.size(); ++slot)
      slots_.push_back(own.slots[slot]);
    if (is_mixed_ && variables_[i].options.policy != Policy::kByRows) continue;
    if (own.fused == nullptr) {
      why_not_lazy_ = "a plug-in's optimizer moves every row";
    } else if (!own.fused->spec().lazy) {
      why_not_lazy_ = "the optimizer moves every row; set optimizer.lazy: true";
    }
  }
  inner_slots_ = slots_.size();
}

void OptimizerPipeline::equip(tables::ServerTable& table, const Inner& inner) const {
  adopt_optimizer(table, *inner.optimizer, inner.options);
  table.l2 = l2_;
  table.decay = weight_decay_ * inner.optimizer->learning_rate().value_or(0);
}

void adopt_optimizer(tables::ServerTable& table, const Optimizer& optimizer,
                     const Options& section) {
  const auto* fused = dynamic_cast<const FusedOptimizer*>(&optimizer);
  const kernels::Rule rule = fused != nullptr ? fused->spec().rule : kernels::NoRule{};
  const auto* ftrl = std::get_if<kernels::Ftrl>(&rule);
  table.can_be_revised =
      std::holds_alternative<kernels::Adagrad>(rule) || (ftrl != nullptr && ftrl->power == 0.5F);
  if (fused != nullptr && !fused->spec().lazy) {
    section.fail("", fmt::format("would move every row of {} in each step, which a server table "
                                 "does not allow; set `lazy: true`",
                                 table.name));
  }
  table.slots = optimizer.slots();
  if (table.slots.size() > tables::kMaxSlots)
    section.fail("",
                 fmt::format("has over {} slots, too many for a server table", tables::kMaxSlots));
  table.optimizer = config::to_json(section.node());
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
               : !why_not_lazy_.empty()             ? why_not_lazy_
               : !can_skip_rows()                   ? "elastic.rho and optimizer.l2 move every row"
                                                    : "";
  if (!why_dense_.empty()) sparse_tables_.clear();
  if (!sparse_tables_.empty()) exchanged_ = outside_tables_;
}

void OptimizerPipeline::add_momentum(double momentum) {
  momentum_ = static_cast<float>(momentum);
  Inner& inner = inners_.front();
  if (const auto* own = std::get_if<kernels::Momentum>(&inner.rule)) {
    momentum_ = own->momentum;  // Instead of on top of it.
    inner.rule = kernels::Sgd{};
    inner.slots.clear();
    slots_.clear();
    inner_slots_ = 0;
  }
  slots_.push_back({"velocity"});
}

}  // namespace easgd
