#include "cli/sweeping/outcome.h"

#include <nlohmann/json.hpp>

#include <array>
#include <cmath>
#include <fstream>

#include "easgd/metrics/summary.h"

namespace easgd::cli {
namespace {

Numbers numbers_in(const nlohmann::json& object) {
  Numbers numbers;
  if (!object.is_object()) return numbers;
  for (const auto& [name, value] : object.items()) {
    if (value.is_number()) numbers[name] = value.get<double>();
  }
  return numbers;
}

double mean_of(const std::vector<Numbers>& rows, const std::string& name) {
  double sum = 0;
  double count = 0;
  for (const Numbers& row : rows) {
    if (!row.contains(name)) continue;
    sum += row.of(name);
    ++count;
  }
  return count > 0 ? sum / count : NAN;
}

void read_curves(const RunDirectory& run, RunOutcome& outcome) {
  std::ifstream file(run.metrics_file());
  for (std::string line; std::getline(file, line);) {
    const auto json = nlohmann::json::parse(line, nullptr, false);
    const Numbers point = numbers_in(json);
    if (!point.contains("steps") || !json.contains("kind")) continue;
    std::vector<Numbers>& curve = json["kind"] == "eval" ? outcome.scores : outcome.summaries;
    // A run that resumed from a checkpoint has done some steps again.
    while (!curve.empty() && curve.back().of("steps") >= point.of("steps")) curve.pop_back();
    curve.push_back(point);
  }
}

}  // namespace

double Numbers::of(const std::string& name) const {
  const auto found = find(name);
  return found != end() ? found->second : NAN;
}

const char* RunOutcome::state_name() const {
  constexpr std::array kNames{"pending", "interrupted", "failed", "diverged", "finished"};
  return kNames.at(static_cast<std::size_t>(state));
}

void RunOutcome::aim_at(const Goal& goal) {
  if (state != State::kFinished) return;
  const Numbers* before = nullptr;
  for (const Numbers& point : scores) {
    const double score = point.of(goal.metric);
    if (std::isnan(score)) continue;
    if (rises(goal.metric) ? score < goal.value : score > goal.value) {
      before = &point;
      continue;
    }
    const double back =
        before != nullptr ? (score - goal.value) / (score - before->of(goal.metric)) : 0;
    for (const auto& [name, cost] : {std::pair{"seconds_to_target", "train_seconds"},
                                     {"samples_to_target", "samples"},
                                     {"bytes_to_target", "wire_bytes"}}) {
      figures[name] =
          point.of(cost) -
          (before != nullptr && back > 0 ? back * (point.of(cost) - before->of(cost)) : 0);
    }
    return;
  }
}

RunOutcome read_outcome(const RunDirectory& run) {
  using State = RunOutcome::State;
  RunOutcome outcome;
  const auto summary = read_summary(run.summary_file());
  if (!summary) return outcome;
  outcome.reason = summary->reason;
  outcome.state = summary->outcome == protocol::Outcome::kFinished      ? State::kFinished
                  : summary->outcome == protocol::Outcome::kInterrupted ? State::kInterrupted
                  : summary->reason.find("training diverged") != std::string::npos
                      ? State::kDiverged
                      : State::kFailed;
  read_curves(run, outcome);
  auto json = nlohmann::json::parse(read_file(run.summary_file()), nullptr, false);
  if (!json.is_object()) return outcome;
  Numbers& figures = outcome.figures = numbers_in(json);
  if (outcome.state == State::kFinished) {
    for (const char* metric : {"loss", "accuracy", "auc"})
      figures[metric] = numbers_in(json["eval"]).of(metric);
  }
  std::vector<Numbers> workers;
  for (const auto& row : json["workers"]) workers.push_back(numbers_in(row));
  figures["stall_fraction"] = mean_of(workers, "stall_fraction");
  figures["reseeds"] = mean_of(workers, "reseeds") * static_cast<double>(workers.size());
  figures["achieved_period"] = figures.of("steps") / figures.of("exchanges");
  figures["distance_to_center"] = mean_of(outcome.summaries, "distance_to_center");
  return outcome;
}

}  // namespace easgd::cli
