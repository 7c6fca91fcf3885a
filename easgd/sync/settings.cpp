#include "easgd/sync/settings.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "easgd/base/config_reading.h"

namespace easgd {
namespace {

constexpr double kPaperBeta = 0.9;

template <class Registry>
std::vector<std::string> names_in(const Registry& registry) {
  std::vector<std::string> names;
  for (const auto& entry : registry) names.push_back(entry.first);
  return names;
}

void read_moving_rate(Options& options, ElasticSettings& elastic) {
  using RateRule = ElasticSettings::RateRule;
  if (config::is_auto(options, "moving_rate")) {
    // A round's pulls add up, which bounds the rate by the number of workers.
    if (elastic.algorithm().is_synchronous) elastic.rate_rule = RateRule::kPaper;
  } else if (options.is("moving_rate", "paper")) {
    elastic.rate_rule = RateRule::kPaper;
  } else if (options.is("moving_rate", "tensorflow")) {
    elastic.rate_rule = RateRule::kTensorFlow;
  } else {
    elastic.given_rate = config::or_words("auto, paper or tensorflow", [&] {
      return options.number("moving_rate", {.low = 0, .high = 1, .low_open = true});
    });
  }
}

void check_auto_period(const Options& options, const ElasticSettings& elastic) {
  if (!elastic.has_auto_period) return;
  const std::string obstacle = elastic.algorithm().is_synchronous
                                   ? elastic.algorithm_name + " needs the same for all"
                               : !elastic.overlap ? "with `overlap: false` none hides"
                               : elastic.algorithm().is_elastic &&
                                       elastic.rate_rule == ElasticSettings::RateRule::kTensorFlow
                                   ? "TensorFlow's moving rate needs a fixed one"
                                   : "";
  if (obstacle.empty()) return;
  options.fail(
      "communication_period",
      fmt::format("auto gives each worker a period that hides its exchanges, but {}; write "
                  "a number",
                  obstacle));
}

/// The resolved config shows another algorithm's key only if the user wrote it.
void read_algorithm_options(Options& options, ElasticSettings& elastic) {
  for (const sync::Algorithm::Option& option : elastic.algorithm().options) {
    const std::string& key = option.key;
    if (option.automatic != nullptr && config::is_auto(options, key)) continue;
    elastic.options[key] =
        options.is(key, "auto") ? option.fallback : config::or_words("auto", [&] {
          return options.number(key, option.range, option.fallback);
        });
  }
  for (const auto& entry : sync::algorithms()) {
    for (const sync::Algorithm::Option& option : entry.second.options) {
      if (!elastic.options.contains(option.key) && options.has(option.key) &&
          !options.is(option.key, "auto"))
        options.number(option.key, option.range);
    }
  }
  if ((elastic.algorithm().has_clocked_rounds || options.has("fragments")) &&
      !config::is_auto(options, "fragments")) {
    elastic.fragments = config::or_words("auto", [&] {
      return options.integer("fragments", {1, 64});
    });
  }
}

/// Runs of whole variables with about equal shares of the weights. There may be fewer than
/// `wanted`.
std::vector<sync::Fragment> cut_fragments(const std::vector<Variable>& variables,
                                          const std::vector<std::size_t>& weights,
                                          std::optional<std::size_t> wanted) {
  // Below this size, an exchange's time is mostly the link's delay, which each fragment would pay.
  constexpr std::size_t kLeastWeights = std::size_t{1} << 20U;
  constexpr std::size_t kMostAutomatic = 4;
  std::size_t left = 0;
  for (const std::size_t index : weights) left += variables[index].size;
  std::size_t count =
      wanted.value_or(std::clamp<std::size_t>(left / kLeastWeights, 1, kMostAutomatic));
  std::vector<sync::Fragment> fragments(1);
  std::size_t taken = 0;
  for (const std::size_t index : weights) {
    const std::size_t size = variables[index].size;
    if (taken > 0 && (2 * taken + size) * count > 2 * left) {
      fragments.back().end = index;
      fragments.push_back({index});
      left -= std::exchange(taken, 0);
      --count;
    }
    taken += size;
  }
  return fragments;
}

}  // namespace

ElasticSettings read_elastic(Options options) {
  ElasticSettings elastic;
  elastic.algorithm_name = options.choice("algorithm", names_in(sync::algorithms()), "easgd");
  elastic.has_auto_period = options.is("communication_period", "auto");
  if (!elastic.has_auto_period) {
    elastic.communication_period = config::or_words(
        "auto", [&] { return options.integer("communication_period", Range::at_least(1), 10); });
  }
  read_moving_rate(options, elastic);
  if (options.is("rho", "tensorflow")) {
    elastic.rho.reset();
  } else {
    elastic.rho = config::or_words("tensorflow", [&] {
      return options.number("rho", {0, 1e30}, 0);
    });
  }
  if (!elastic.algorithm().is_elastic) elastic.rho = 0;
  read_algorithm_options(options, elastic);
  elastic.overlap = options.flag("overlap", true);
  elastic.sparse = options.flag("sparse", true);
  elastic.row_damping = options.number("row_damping", {0, 1}, elastic.row_damping);
  elastic.wire = options.choice("wire", names_in(sync::codecs()), "fp32");
  if (options.has("table_period"))
    elastic.table_period = options.integer("table_period", Range::at_least(1));
  if (options.has("weight_limit"))
    elastic.weight_limit = options.number("weight_limit", {1e-6, 1e30});
  if (options.is("outlier_ratio", "none")) {
    elastic.outlier_ratio = 0;
  } else if (options.has("outlier_ratio")) {
    elastic.outlier_ratio = config::or_words("none", [&] {
      return options.number("outlier_ratio", {3, 1e12});
    });
  }
  check_auto_period(options, elastic);
  return elastic;
}

double ElasticSettings::moving_rate(std::size_t trainers) const {
  if (rate_rule == RateRule::kGiven || !algorithm().is_elastic) return given_rate;
  if (trainers == 0) {
    throw InputError(
        "this elastic.moving_rate depends on the number of workers, which TF_CONFIG does not give; "
        "set it to a number");
  }
  const double paper = kPaperBeta / static_cast<double>(trainers);
  return rate_rule == RateRule::kPaper ? paper : paper / static_cast<double>(communication_period);
}

std::array<float, 4> ElasticSettings::options_at(const sync::RunState& run) const {
  std::array<float, 4> values{};
  const std::vector<sync::Algorithm::Option>& declared = algorithm().options;
  for (std::size_t i = 0; i < declared.size(); ++i) {
    const auto given = options.find(declared[i].key);
    values.at(i) =
        static_cast<float>(given != options.end() ? given->second : declared[i].automatic(run));
  }
  return values;
}

sync::ParameterGroups ElasticSettings::groups(const std::vector<Variable>& variables,
                                              const std::vector<std::size_t>& tables,
                                              std::size_t trainers) const {
  const std::uint64_t period = algorithm().exchanges_once ? protocol::kNoBudget
                               : has_auto_period          ? sync::kAutoPeriod
                                                          : communication_period;
  const auto group_under = [&](const std::string& name, const std::string& codec) {
    const sync::Algorithm& chosen = sync::algorithms().at(name);
    sync::ParameterGroup group{.method = {name, codec, static_cast<float>(moving_rate(trainers))},
                               .worker = chosen.worker_half(*sync::codecs().at(codec)),
                               .period = period};
    for (std::size_t i = 0; i < chosen.options.size(); ++i)
      group.method.options.at(i) = static_cast<float>(chosen.options[i].fallback);
    if (name == algorithm_name)
      group.method.options = options_at({static_cast<double>(std::max<std::size_t>(trainers, 1))});
    return group;
  };
  const std::string& for_statistics = algorithm().for_statistics;
  const float damping = algorithm().damps_rows ? static_cast<float>(row_damping) : 0;
  sync::ParameterGroups made{
      group_under(algorithm_name, wire),
      group_under(for_statistics.empty() ? algorithm_name : for_statistics, "fp32"),
      {tables, {.options = {damping}}, sync::kPushRows, table_period.value_or(period)}};
  if (sends_changes() && !algorithm().worker.sends_changes) {
    made[sync::kWeights].if_copy_is_stale =
        std::make_shared<sync::ParameterGroup>(group_under(algorithm_name, "fp32"));
  }
  const sync::Codec& codec = *sync::codecs().at(wire);
  const bool is_coarse = codec.packing() && has_few_bits(*codec.packing());
  if (algorithm().has_clocked_rounds || (sends_changes() && is_coarse)) {
    sync::ParameterGroup last = group_under(algorithm_name, is_coarse ? "int8" : wire);
    last.worker = algorithm().worker_half(codec, true);
    made[sync::kWeights].if_last = std::make_shared<sync::ParameterGroup>(last);
  }
  for (std::size_t index = 0; index < variables.size(); ++index) {
    const Policy policy = variables[index].options.policy;
    if (policy == Policy::kFrozen || std::binary_search(tables.begin(), tables.end(), index))
      continue;
    made[policy == Policy::kAveraged ? sync::kStatistics : sync::kWeights].variables.push_back(
        index);
  }
  if (algorithm().has_clocked_rounds)
    made[sync::kWeights].fragments =
        cut_fragments(variables, made[sync::kWeights].variables, fragments);
  return made;
}

std::string ElasticSettings::describe(std::size_t trainers, double resolved_rho) const {
  std::string text =
      algorithm().exchanges_once
          ? algorithm_name + ", averaged once at the end"
          : fmt::format("{}, communication period {}", algorithm_name,
                        has_auto_period ? "auto" : std::to_string(communication_period));
  if (algorithm().is_elastic) text += fmt::format(", moving rate {:.4g}", moving_rate(trainers));
  if (!sync::codecs().at(wire)->is_exact()) text += fmt::format(", {} wire", wire);
  return resolved_rho > 0 ? text + fmt::format(", rho {:.4g}", resolved_rho) : text;
}

std::string ElasticSettings::stability_warning(std::size_t trainers, double learning_rate,
                                               double resolved_rho) const {
  if (algorithm().stability_bound == nullptr) return {};
  const double eta = learning_rate * (1 + resolved_rho);
  if (eta >= 2) {
    return fmt::format(
        "learning_rate * (1 + rho) is {:.4g}, outside the stability bound of 2; lower one of them",
        eta);
  }
  const bool together = algorithm().is_synchronous;
  const double bound = algorithm().stability_bound(eta, static_cast<double>(trainers));
  const double alpha = moving_rate(trainers);
  if (together ? alpha < bound : alpha <= bound) return {};
  return fmt::format(
      "the moving rate {:.4g} is outside the stability bound of {:.4g} for {} with {}; lower "
      "elastic.moving_rate",
      alpha, bound, algorithm_name,
      together ? fmt::format("{} workers", trainers) : "this learning rate");
}

}  // namespace easgd
