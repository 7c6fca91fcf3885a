#include "worker/chief/best_model.h"

#include <fmt/format.h>
#include <xxhash.h>

#include <cmath>

#include "easgd/base/log.h"
#include "easgd/config/node.h"
#include "easgd/storage/table_tensors.h"

namespace easgd::worker {
namespace {

std::string metric_of(const Training& training) {
  const std::string& metric = training.job().settings.checkpoint.best;
  // With server tables, each better score would write every row.
  return metric != "auto" ? metric : training.server_tables().empty() ? "loss" : "none";
}

}  // namespace

BestModel::BestModel(const Training& training, const std::optional<RunDirectory>& run,
                     const FolderClaim* claim)
    : run_(run),
      claim_(claim),
      guest_(run ? run->path() : ""),
      metric_(metric_of(training)),
      variables_(training.layout().variables()),
      metadata_(training.metadata()) {
  // Hosts may keep the same files in different places.
  const config::Node* data = training.job().config.node().find("data");
  std::string measured_on;
  for (const auto& [key, value] : data != nullptr ? config::flatten(*data) : Metadata()) {
    if (key.find("eval") != std::string::npos)
      measured_on += value.substr(value.rfind('/') + 1) + "\n";
  }
  metadata_["best_by"] =
      fmt::format("{} on {:08x}", metric_, XXH32(measured_on.data(), measured_on.size(), 0));
}

std::optional<double> BestModel::stored_score() const {
  try {
    Metadata stored = read_metadata(run_->best_file());
    if (stored["best_by"] == metadata_.at("best_by"))
      return std::strtod(stored["best_score"].c_str(), nullptr);
  } catch (const InputError&) {
  }
  return std::nullopt;
}

void BestModel::offer(const Evaluation& score, std::uint64_t steps, const float* center,
                      tables::RowClient* rows) {
  const double value = metric_ == "loss"  ? score.loss
                       : metric_ == "auc" ? score.auc.value_or(NAN)
                                          : score.accuracy;
  if (!run_ || metric_ == "none" || !std::isfinite(value)) return;
  if (claim_ != nullptr) run_.emplace(claim_->folder());
  if (claim_ == nullptr && !guest_.is_welcome()) return;
  try {
    const auto best = stored_score();
    if (best && (metric_ == "loss" ? value >= *best : value <= *best)) return;
    metadata_["best_score"] = fmt::format("{}", value);
    metadata_["steps"] = std::to_string(steps);
    const auto save = [&](const std::string& path) {
      save_model(path, tensors_in(variables_, center), metadata_,
                 rows != nullptr ? rows->tables() : std::span<const tables::ServerTable>(),
                 [&](std::size_t table, const auto& visit) { rows->scan_weights(table, visit); });
    };
    claim_ != nullptr ? claim_->publish(run_->best_file(), save) : save(run_->best_file());
  } catch (const Error& failure) {
    log::warning(std::string("the best model was not saved: ") + failure.what());
  }
}

}  // namespace easgd::worker
