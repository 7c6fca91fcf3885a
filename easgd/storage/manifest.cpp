#include "easgd/storage/manifest.h"

#include <fmt/format.h>
#include <xxhash.h>
#include <nlohmann/json.hpp>

#include <bit>

#include "easgd/base/file.h"

namespace easgd {
namespace {

constexpr unsigned kManifestFormat = 6;

std::string text_of(const nlohmann::json& json) {
  return json.dump(2, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// Libraries print fractions differently. Formats 1 and 2 therefore leave them out, and 3 takes
/// their bits.
std::string checksum_of(const nlohmann::json& manifest) {
  std::string text;
  if (manifest.at("format") < 3) {
    for (const char* key : {"format", "steps", "samples", "exchanges", "wire_bytes", "settings"})
      text += text_of(manifest.at(key)) + "\n";
    if (manifest.contains("shard_state")) text += text_of(manifest["shard_state"]);
  } else {
    nlohmann::json leaves = manifest.flatten();
    leaves.erase("/checksum");
    for (nlohmann::json& leaf : leaves) {
      if (leaf.is_number_float()) leaf = std::bit_cast<std::uint64_t>(leaf.get<double>());
    }
    text = text_of(leaves);
  }
  return fmt::format("{:016x}", XXH64(text.data(), text.size(), 0));
}

/// Whether one flipped bit has made a known format look like a later one.
bool has_flipped_format(nlohmann::json manifest) {
  const auto format = manifest["format"].get<unsigned>();
  for (unsigned known = 3; known <= kManifestFormat; ++known) {
    manifest["format"] = known;
    if (std::has_single_bit(format ^ known) && manifest["checksum"] == checksum_of(manifest))
      return true;
  }
  return false;
}

nlohmann::json json_of(const DataRecord& data) {
  nlohmann::json json{{"parts", data.cut.parts},
                      {"by_worker", data.cut.by_worker},
                      {"window", data.cut.window},
                      {"seed", data.cut.seed},
                      {"fingerprint", fmt::format("{:016x}", data.fingerprint)},
                      {"earlier_passes", data.earlier_passes},
                      {"earlier_samples", data.earlier_samples},
                      {"lengths", nlohmann::json::array()},
                      {"done", nlohmann::json::array()}};
  for (const std::uint64_t length : data.coverage.lengths)
    json["lengths"].push_back(length == kUnknownLength ? nlohmann::json() : nlohmann::json(length));
  for (const Interval each : data.coverage.done.intervals())
    json["done"].push_back({part_of(each.begin), each.begin % kPartSize, each.size()});
  return json;
}

DataRecord data_record_of(const nlohmann::json& json) {
  DataRecord data{{json.at("parts"), json.at("by_worker"), json.at("window"), json.at("seed")},
                  std::strtoull(json.at("fingerprint").get<std::string>().c_str(), nullptr, 16),
                  {},
                  json.at("earlier_passes"),
                  json.at("earlier_samples")};
  for (const nlohmann::json& length : json.at("lengths"))
    data.coverage.lengths.push_back(length.is_null() ? kUnknownLength
                                                     : length.get<std::uint64_t>());
  for (const nlohmann::json& run : json.at("done")) {
    const std::uint64_t begin =
        run.at(0).get<std::uint64_t>() * kPartSize + run.at(1).get<std::uint64_t>();
    data.coverage.done.add({begin, begin + run.at(2).get<std::uint64_t>()});
  }
  return data;
}

}  // namespace

std::string manifest_text(const Manifest& manifest) {
  const protocol::Work& work = manifest.work;
  const DataRecord data = manifest.data.value_or(DataRecord());
  const unsigned format = (data.content | data.earlier_steps | manifest.row_step_offset) != 0 ? 6
                          : manifest.row_files.empty()                                        ? 4
                                                                                              : 5;
  nlohmann::json json{{"format", format},
                      {"steps", work.steps},
                      {"samples", work.samples},
                      {"exchanges", work.exchanges},
                      {"wire_bytes", work.wire_bytes},
                      {"exchange_bytes", work.exchange_bytes},
                      {"frozen", fmt::format("{:016x}", manifest.frozen_hash)},
                      {"train_seconds", work.seconds},
                      {"first_loss", manifest.first_loss},
                      {"settings", manifest.settings},
                      {"shard_state", manifest.slots},
                      {"data", manifest.data ? json_of(*manifest.data) : nlohmann::json()}};
  if (format >= 5) json["row_files"] = manifest.row_files;
  if (format >= 6) json["row_step_offset"] = manifest.row_step_offset;
  if (format >= 6 && manifest.data) {
    json["data"]["earlier_steps"] = data.earlier_steps;
    json["data"]["content"] = fmt::format("{:016x}", data.content);
  }
  json["checksum"] = checksum_of(nlohmann::json::parse(text_of(json)));
  return text_of(json) + "\n";
}

Manifest read_manifest(const std::string& path) {
  try {
    const auto json = nlohmann::json::parse(read_file(path, std::size_t{1} << 24U));
    const auto format = json.at("format").get<std::int64_t>();
    if (!has_flipped_format(json)) refuse_later_format(path, format, kManifestFormat);
    // Only the first manifests have none.
    if ((json.contains("checksum") || format > 1) && json.at("checksum") != checksum_of(json))
      throw InputError(path + " is damaged: its checksum does not match");
    Manifest manifest;
    json.at("steps").get_to(manifest.work.steps);
    json.at("samples").get_to(manifest.work.samples);
    json.at("exchanges").get_to(manifest.work.exchanges);
    json.at("wire_bytes").get_to(manifest.work.wire_bytes);
    json.at(format < 4 ? "wire_bytes" : "exchange_bytes").get_to(manifest.work.exchange_bytes);
    if (format >= 4)
      manifest.frozen_hash =
          std::strtoull(json.at("frozen").get<std::string>().c_str(), nullptr, 16);
    json.at("train_seconds").get_to(manifest.work.seconds);
    json.at("settings").get_to(manifest.settings);
    if (format >= 2) json.at("shard_state").get_to(manifest.slots);
    if (format >= 5) json.at("row_files").get_to(manifest.row_files);
    for (const std::string& name : manifest.row_files) {
      if (name.find('/') != std::string::npos)
        throw InputError(path + " is damaged: it names a file in another folder");
    }
    if (format < 3) return manifest;
    json.at("first_loss").get_to(manifest.first_loss);
    if (!json.at("data").is_null()) manifest.data = data_record_of(json["data"]);
    if (format >= 6) json.at("row_step_offset").get_to(manifest.row_step_offset);
    if (format >= 6 && manifest.data) {
      json["data"].at("earlier_steps").get_to(manifest.data->earlier_steps);
      manifest.data->content =
          std::strtoull(json["data"].at("content").get<std::string>().c_str(), nullptr, 16);
    }
    return manifest;
  } catch (const nlohmann::json::exception& failure) {
    throw InputError(fmt::format("{} is damaged: {}", path, failure.what()));
  }
}

}  // namespace easgd
