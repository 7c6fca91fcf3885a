#include "easgd/storage/safetensors.h"

#include <fmt/core.h>
#include <xxhash.h>
#include <nlohmann/json.hpp>

#include <cstring>

#include "easgd/base/file.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr const char* kMetadataKey = "__metadata__";

/// Calls visit(index in memory, index in the file, length) for the runs of a variable.
template <class Visit>
void each_run(const Variable& variable, const Visit& visit) {
  const auto channels = static_cast<std::size_t>(variable.options.channels_last);
  if (channels == 1) return visit(0, 0, variable.size);
  const std::size_t row = variable.size / variable.shape.front();
  for (std::size_t i = 0; i < variable.size; ++i) {
    const std::size_t cell = i % row;
    visit(i, i - cell + cell % channels * (row / channels) + cell / channels, 1);
  }
}

std::string checksum(std::string_view bytes) {
  return fmt::format("{:016x}", XXH64(bytes.data(), bytes.size(), 0));
}

[[noreturn]] void damaged(const std::string& path, const std::string& problem) {
  throw InputError(fmt::format("{} is damaged: {}", path, problem));
}

/// Where each variable starts in the file's data.
std::vector<std::size_t> locate(const std::string& path, const nlohmann::json& header,
                                const std::vector<Variable>& variables, std::size_t data_bytes) {
  nlohmann::json unmatched = header;
  unmatched.erase(kMetadataKey);
  std::vector<std::string> differences;
  std::vector<std::size_t> starts;
  for (const Variable& variable : variables) {
    if (unmatched.erase(variable.name) == 0) {
      differences.push_back(fmt::format("it has no {}", variable.name));
      continue;
    }
    const nlohmann::json& entry = header.at(variable.name);
    if (const auto shape = entry.at("shape").get<Shape>(); shape != variable.shape) {
      differences.push_back(fmt::format("its {} is {}, not {}", variable.name, format_shape(shape),
                                        format_shape(variable.shape)));
      continue;
    }
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
    if (entry.at("dtype") != "F32" || begin > end || end > data_bytes ||
        end - begin != variable.size * sizeof(float)) {
      damaged(path, fmt::format("{} is not whole float32 data", variable.name));
    }
    starts.push_back(begin);
  }
  for (const auto& extra : unmatched.items()) {
    differences.push_back(fmt::format("it also has {}", extra.key()));
  }
  if (!differences.empty()) {
    throw TensorMismatch(fmt::format("{} holds another model: {}", path, join(differences, "; ")));
  }
  return starts;
}

}  // namespace

void save_tensors(const std::string& path, const std::vector<Variable>& variables,
                  const float* arena, Metadata metadata) {
  std::size_t total = 0;
  for (const Variable& variable : variables) total += variable.size * sizeof(float);
  std::string data(total, '\0');
  nlohmann::json header;
  std::size_t begin = 0;
  for (const Variable& variable : variables) {
    each_run(variable, [&](std::size_t in_memory, std::size_t in_file, std::size_t length) {
      std::memcpy(&data[begin + in_file * sizeof(float)], variable.in(arena) + in_memory,
                  length * sizeof(float));
    });
    const std::size_t end = begin + variable.size * sizeof(float);
    header[variable.name] = {
        {"dtype", "F32"}, {"shape", variable.shape}, {"data_offsets", {begin, end}}};
    begin = end;
  }
  metadata["checksum"] = checksum(data);
  header[kMetadataKey] = metadata;
  std::string text = header.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  write_file(path, {{reinterpret_cast<const char*>(&length), kLengthBytes}, text, data});
}

Metadata load_tensors(const std::string& path, const std::vector<Variable>& variables,
                      float* arena) {
  const std::string content = read_file(path);
  std::uint64_t length = 0;
  if (content.size() >= kLengthBytes) std::memcpy(&length, content.data(), kLengthBytes);
  if (length == 0 || length > content.size() - kLengthBytes)
    damaged(path, "its header is cut short");
  const std::string_view data = std::string_view(content).substr(kLengthBytes + length);
  try {
    const auto header = nlohmann::json::parse(content.substr(kLengthBytes, length));
    auto metadata = header.value(kMetadataKey, Metadata());
    if (metadata.contains("checksum") && metadata["checksum"] != checksum(data)) {
      damaged(path, "its checksum does not match");
    }
    const std::vector<std::size_t> starts = locate(path, header, variables, data.size());
    for (std::size_t i = 0; i < variables.size(); ++i) {
      each_run(variables[i], [&](std::size_t in_memory, std::size_t in_file, std::size_t count) {
        std::memcpy(variables[i].in(arena) + in_memory, &data[starts[i] + in_file * sizeof(float)],
                    count * sizeof(float));
      });
    }
    return metadata;
  } catch (const nlohmann::json::exception& failure) {
    damaged(path, failure.what());
  }
}

}  // namespace easgd
