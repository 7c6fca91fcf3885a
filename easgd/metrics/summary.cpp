#include "easgd/metrics/summary.h"

#include <fmt/format.h>
#include <nlohmann/json.hpp>

#include <cmath>

#include "easgd/base/file.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

using Json = nlohmann::ordered_json;
using protocol::Outcome;

template <class A, class B>
double ratio(A numerator, B denominator) {
  return denominator > 0 ? static_cast<double>(numerator) / static_cast<double>(denominator) : 0;
}

void write_json(const std::string& path, const Json& json) {
  write_file(path, {json.dump(2, ' ', false, Json::error_handler_t::replace), "\n"});
}

Json json_of(const Evaluation& eval) {
  Json json{{"loss", eval.loss}, {"accuracy", eval.accuracy}, {"samples", eval.samples}};
  for (const auto& [name, value] : eval.scalars()) json[name] = value;
  return json;
}

}  // namespace

std::string Evaluation::describe() const {
  std::string text = "loss " + format_loss(loss, 4);
  if (!std::isnan(accuracy)) text += fmt::format(", accuracy {:.2f}%", 100 * accuracy);
  if (auc) text += fmt::format(", AUC {:.4f}", *auc);
  if (group_auc) text += fmt::format(", AUC by group {:.4f}", *group_auc);
  if (calibration) text += fmt::format(", calibration {:.3f}", *calibration);
  for (const Evaluation& other : others)
    text += fmt::format("; {}: {}", other.label, other.describe());
  return text;
}

Scalars Evaluation::scalars() const {
  Scalars all{{"loss", loss}, {"accuracy", accuracy}};
  if (auc) all.emplace_back("auc", *auc);
  if (group_auc) all.emplace_back("group_auc", *group_auc);
  if (calibration) all.emplace_back("calibration", *calibration);
  for (const Evaluation& other : others) {
    // The name goes into metrics of several kinds, which take only these letters.
    std::string prefix = other.label + "_";
    std::ranges::replace_if(
        prefix, [](unsigned char letter) { return std::isalnum(letter) == 0; }, '_');
    for (const auto& [name, value] : other.scalars()) {
      if (!std::isnan(value)) all.emplace_back(prefix + name, value);
    }
  }
  return all;
}

std::string Evaluation::json() const { return json_of(*this).dump(); }

void write_summary(const std::string& path, const Summary& summary) {
  const protocol::Work& work = summary.work;
  Json json{{"format", 1},
            {"status", summary.outcome == Outcome::kFinished      ? "finished"
                       : summary.outcome == Outcome::kInterrupted ? "interrupted"
                                                                  : "failed"},
            {"steps", work.steps},
            {"samples", work.samples},
            {"exchanges", work.exchanges},
            {"wire_bytes", work.wire_bytes},
            {"exchange_bytes", work.exchange_bytes},
            {"train_seconds", work.seconds},
            {"samples_per_second", ratio(work.samples, work.seconds)},
            {"algorithm", summary.algorithm},
            {"moving_rate", summary.moving_rate ? Json(*summary.moving_rate) : Json()},
            {"chief_peak_resident_bytes", peak_resident_bytes()},
            {"eval", nullptr},
            {"coverage", nullptr},
            {"workers", Json::array()},
            {"shards", Json::array()}};
  if (!summary.reason.empty()) json["reason"] = summary.reason;
  if (!summary.emulated_link.empty()) json["emulated_link"] = summary.emulated_link;
  if (!summary.alarm.empty()) json["alarm"] = summary.alarm;
  if (summary.generation != 0) json["generation"] = fmt::format("{:016x}", summary.generation);
  if (const auto& counts = summary.missed_and_repeated)
    json["coverage"] = {{"missed", counts->first}, {"repeated", counts->second}};
  if (const auto& counts = summary.skipped_rows)
    json["skipped_rows"] = {{"train", counts->front()}, {"eval", counts->back()}};
  if (summary.eval) json["eval"] = json_of(*summary.eval);
  for (const protocol::TrainerRecord& row : summary.workers) {
    json["workers"].push_back({{"device", row.device},
                               {"processes", row.processes},
                               {"steps", row.work.steps},
                               {"exchanges", row.work.exchanges},
                               {"reseeds", row.work.reseeds},
                               {"outliers", row.work.outliers},
                               {"peak_resident_bytes", row.peak_resident_bytes},
                               {"stall_fraction", ratio(row.work.stall_seconds, row.work.seconds)},
                               {"achieved_period", ratio(row.work.steps, row.work.exchanges)}});
  }
  for (const Summary::Shard& shard : summary.shards) {
    json["shards"].push_back({{"device", shard.device},
                              {"bytes", shard.bytes},
                              {"requests", shard.load.requests},
                              {"repeats", shard.load.repeats},
                              {"refusals", shard.load.refusals},
                              {"peak_resident_bytes", shard.load.peak_resident_bytes}});
    const protocol::RowLoad& rows = shard.load.rows;
    if (rows.state == protocol::RowState::kUnset) continue;
    json["shards"].back().update({{"rows", rows.rows},
                                  {"candidates", rows.candidates},
                                  {"row_bytes", rows.bytes},
                                  {"bad_pushes", rows.bad_pushes}});
  }
  for (const IdCount& count : summary.hashed_tables) {
    json["hashed_tables"].push_back({{"name", count.table},
                                     {"samples", count.samples},
                                     {"ids", std::llround(count.ids)},
                                     {"collisions", count.collisions.value_or(0)}});
  }
  write_json(path, json);
}

std::optional<Summary> read_summary(const std::string& path) {
  try {
    const Json json = Json::parse(read_file(path));
    refuse_later_format(path, json.value("format", 1), 1);
    const auto status = json.at("status").get<std::string>();
    Summary summary{.outcome = status == "finished"      ? Outcome::kFinished
                               : status == "interrupted" ? Outcome::kInterrupted
                                                         : Outcome::kFailed,
                    .reason = json.value("reason", ""),
                    .alarm = json.value("alarm", ""),
                    .generation = std::strtoull(json.value("generation", "").c_str(), nullptr, 16)};
    json.at("steps").get_to(summary.work.steps);
    json.at("samples").get_to(summary.work.samples);
    json.at("exchanges").get_to(summary.work.exchanges);
    json.at("train_seconds").get_to(summary.work.seconds);
    if (const Json& eval = json.at("eval"); eval.is_object() && eval.at("loss").is_number()) {
      summary.eval = {eval.at("loss").get<double>(),
                      eval.at("accuracy").is_null() ? NAN : eval.at("accuracy").get<double>(),
                      eval.at("samples").get<std::uint64_t>()};
      if (eval.contains("auc")) summary.eval->auc = eval.at("auc").get<double>();
      if (eval.contains("calibration") && eval.at("calibration").is_number())
        summary.eval->calibration = eval.at("calibration").get<double>();
    }
    return summary;
  } catch (const LaterFormat&) {
    throw;
  } catch (const InputError&) {
    return std::nullopt;
  } catch (const Json::exception&) {
    return std::nullopt;
  }
}

void amend_summary(const std::string& path, const Scalars& scores) {
  if (!read_summary(path)) return;
  Json json = Json::parse(read_file(path));
  if (json["eval"].is_null()) json["eval"] = json_of({NAN, NAN});
  for (const auto& [name, value] : scores) json["eval"][name] = value;
  write_json(path, json);
}

void mark_summary_failed(const std::string& path, const std::string& reason,
                         const protocol::Work& done) {
  if (!read_summary(path)) write_summary(path, {.work = done});
  Json json = Json::parse(read_file(path));
  // The chief's reason is the cause, of which its exit is only the result.
  if (json["status"] != "failed" || !json.contains("reason")) json["reason"] = reason;
  json["status"] = "failed";
  write_json(path, json);
}

}  // namespace easgd
