#include "easgd/storage/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>
#include <nlohmann/json.hpp>

#include <algorithm>
#include <array>
#include <cstring>
#include <deque>
#include <set>

#include "easgd/base/file.h"
#include "easgd/base/text.h"
#include "easgd/storage/checksum.h"
#include "easgd/storage/file_order.h"

namespace easgd {
namespace {

constexpr std::size_t kLengthBytes = sizeof(std::uint64_t);
constexpr std::size_t kMaxHeaderBytes = 100'000'000;  // The format's own limit.
constexpr const char* kMetadataKey = "__metadata__";
constexpr const char* kContentKey = "content_checksum";
constexpr const char* kAliasesKey = "easgd_aliases";
constexpr const char* kBuffersKey = "easgd_buffers";
constexpr const char* kTablesKey = "easgd_tables";

using Kind = NumberType::Kind;
constexpr std::array<std::pair<const char*, NumberType>, 10> kTypes{
    {{"F64", {Kind::kFloat, 8}},
     {"F32", kFloat32},
     {"F16", {Kind::kFloat, 2}},
     {"BF16", {Kind::kBrainFloat, 2}},
     {"I64", {Kind::kSigned, 8}},
     {"I32", {Kind::kSigned, 4}},
     {"I16", {Kind::kSigned, 2}},
     {"I8", {Kind::kSigned, 1}},
     {"U8", {Kind::kUnsigned, 1}},
     {"BOOL", {Kind::kUnsigned, 1}}}};

std::string checksum(const std::vector<Array>& parts) {
  Checksum sum;
  for (const Array& part : parts) part.each_block([&](std::string_view bytes) { sum.add(bytes); });
  return fmt::format("{:016x}", sum.value());
}

/// "1:", the keys of the metadata that it covers, ":", and a hash of those and of every tensor's
/// name, type, shape and bytes. It does not depend on how a writer lays the file out.
std::string content_checksum(const std::string& keys, const Metadata& metadata,
                             const std::map<std::string, Array>& arrays) {
  std::deque<std::string> texts;
  std::vector<Array> parts;
  const auto add = [&](std::string_view bytes, const MappedFile* file = nullptr) {
    parts.push_back({.bytes = texts.emplace_back(fmt::format("{}:", bytes.size()))});
    parts.push_back({.bytes = bytes, .file = file});
  };
  for (const std::string& key : split(keys, ',')) {
    const auto found = metadata.find(key);
    add(texts.emplace_back(found != metadata.end() ? key + "=" + found->second : ""));
  }
  for (const auto& [name, array] : arrays) {
    add(texts.emplace_back(
        fmt::format("{} {} {}", name, array.type == kFloat32, fmt::join(array.shape, ","))));
    add(array.bytes, array.file);
  }
  return fmt::format("1:{}:{}", keys, checksum(parts));
}

[[noreturn]] void damaged(const std::string& path, const std::string& problem) {
  throw InputError(fmt::format("{} is damaged: {}", path, problem));
}

/// A tree of values takes some forty times the memory of its text.
nlohmann::json parse_json(std::string_view header, const std::string& path) {
  constexpr std::ptrdiff_t kMostValues = 4'000'000;
  if (std::ranges::count_if(header, [](char c) { return c == ',' || c == '[' || c == '{'; }) >
      kMostValues)
    throw InputError(path + " has over 4 million values in its header");
  return nlohmann::json::parse(header);
}

class SafetensorsFile final : public ArrayFile {
 public:
  explicit SafetensorsFile(const std::string& path) : path_(path), file_(path) {
    const std::string_view content = file_.bytes();
    std::uint64_t length = 0;
    if (content.size() >= kLengthBytes) std::memcpy(&length, content.data(), kLengthBytes);
    if (length == 0 || length > content.size() - kLengthBytes || length > kMaxHeaderBytes) {
      damaged(path, "its header is cut short");
    }
    const std::string_view data = content.substr(kLengthBytes + length);
    try {
      const auto header = parse_json(content.substr(kLengthBytes, length), path);
      metadata = header.value(kMetadataKey, Metadata());
      for (const auto& entry : header.items()) {
        if (entry.key() != kMetadataKey) add(entry.key(), entry.value(), data);
      }
    } catch (const nlohmann::json::exception& failure) {
      damaged(path, failure.what());
    }
    verify(data);
  }

  std::vector<std::string> names() const override {
    std::vector<std::string> all;
    for (const auto& entry : arrays) all.push_back(entry.first);
    return all;
  }

  Array read(const std::string& name) override {
    const Array& array = arrays.at(name);
    if (array.type.width == 0)
      throw InputError(fmt::format("{}: {} has a dtype that cannot be read", path_, name));
    return array;
  }

  Metadata metadata;
  std::map<std::string, Array> arrays;

 private:
  void verify(std::string_view data) {
    const bool covers_all = metadata.contains(kContentKey);
    if (const auto format =
            parse_integer(metadata.contains("easgd_format") ? metadata["easgd_format"] : ""))
      refuse_later_format(path_, *format, kModelFormat);
    if (!metadata.contains("checksum") || !(covers_all || metadata.contains("easgd_format")))
      return;
    const std::vector<std::string> fields = split(covers_all ? metadata[kContentKey] : "", ':');
    const Array whole{.bytes = data, .file = &file_};
    if (covers_all ? fields.size() != 3 ||
                         metadata[kContentKey] != content_checksum(fields[1], metadata, arrays)
                   : metadata["checksum"] != checksum({whole}))
      damaged(path_, "its checksum does not match");
  }

  void add(const std::string& name, const nlohmann::json& entry, std::string_view data) {
    const auto dtype = entry.at("dtype").get<std::string>();
    const auto [begin, end] = entry.at("data_offsets").get<std::pair<std::size_t, std::size_t>>();
    Array array{entry.at("shape").get<Shape>()};
    for (const auto& [label, type] : kTypes) {
      if (dtype == label) array.type = type;
    }
    if (begin > end || end > data.size() ||
        (array.type.width > 0 && array.byte_count() != end - begin)) {
      damaged(path_, fmt::format("{} is not whole {} data", name, dtype));
    }
    array.bytes = data.substr(begin, end - begin);
    array.file = &file_;
    arrays[name] = array;
  }

  std::string path_;
  MappedFile file_;
};

void check_same_model(const std::string& path, std::map<std::string, Array> arrays,
                      const std::vector<Variable>& variables) {
  std::vector<std::string> differences;
  for (const Variable& variable : variables) {
    const auto found = arrays.extract(variable.name);
    if (found.empty()) {
      differences.push_back(fmt::format("it has no {}", variable.name));
    } else if (const Array& array = found.mapped(); array.shape != variable.shape) {
      differences.push_back(fmt::format("its {} is {}, not {}", variable.name,
                                        format_shape(array.shape), format_shape(variable.shape)));
    } else if (array.type != kFloat32) {
      damaged(path, fmt::format("{} is not whole float32 data", variable.name));
    }
  }
  for (const auto& extra : arrays)
    differences.push_back(fmt::format("it also has {}", extra.first));
  if (!differences.empty()) {
    throw TensorMismatch(fmt::format("{} holds another model: {}", path, join(differences, "; ")));
  }
}

std::string dumped(const nlohmann::json& json) {
  return json.dump(-1, ' ', false, nlohmann::json::error_handler_t::replace);
}

/// A map or a list of names that the metadata has as JSON.
template <class Names>
Names names_under(const Metadata& metadata, const char* key) {
  try {
    return metadata.contains(key) ? nlohmann::json::parse(metadata.at(key)).get<Names>() : Names();
  } catch (const nlohmann::json::exception& failure) {
    throw InputError(fmt::format("a model's {} is damaged: {}", key, failure.what()));
  }
}

/// Such a checkpoint also lacks the statistics under those names.
void rename_former(const Extras& extras, std::map<std::string, Array>& arrays,
                   std::vector<Variable>& variables) {
  bool is_former = false;
  for (const auto& [name, former] : extras.former_names) {
    if (auto found = arrays.extract(former)) {
      found.key() = name;
      arrays.insert(std::move(found));
      is_former = true;
    }
  }
  std::erase_if(variables, [&](const Variable& each) {
    return is_former && each.options.policy == Policy::kAveraged && !arrays.contains(each.name);
  });
}

}  // namespace

std::unique_ptr<ArrayFile> open_safetensors(const std::string& path) {
  return std::make_unique<SafetensorsFile>(path);
}

Metadata read_metadata(const std::string& path) { return SafetensorsFile(path).metadata; }

Metadata peek_metadata(const std::string& path) {
  const std::unique_ptr<RandomFile> file = open_file(path);
  std::uint64_t length = 0;
  file->read(0, &length, kLengthBytes);
  if (length > std::min(file->size(), kMaxHeaderBytes)) damaged(path, "its header is cut short");
  std::string header(length, 0);
  file->read(kLengthBytes, header.data(), length);
  try {
    return parse_json(header, path).value(kMetadataKey, Metadata());
  } catch (const nlohmann::json::exception& failure) {
    damaged(path, failure.what());
  }
}

NumberType number_type(const std::string& name) {
  for (const auto& [own, type] : kTypes) {
    if (name == own) return type;
  }
  throw InputError("a model file cannot hold numbers of the type " + name);
}

Tensors tensors_in(const std::vector<Variable>& variables, const float* arena) {
  Tensors tensors;
  for (const Variable& variable : variables) {
    Array array{.shape = variable.shape, .type = kFloat32};
    const std::size_t bytes = variable.size * sizeof(float);
    array.bytes = {reinterpret_cast<const char*>(variable.in(arena)), bytes};
    if (variable.options.channels_last > 1) {
      array.owner = std::make_shared<std::string>(
          reinterpret_cast<const char*>(in_file_order(variable, arena).data()), bytes);
      array.bytes = *array.owner;
    }
    tensors.emplace_back(variable.name, array);
  }
  return tensors;
}

void add_extras(const Extras& extras, Tensors& tensors, Metadata& metadata) {
  std::vector<std::string> names;
  for (const auto& buffer : extras.buffers) names.push_back(tensors.emplace_back(buffer).first);
  if (!names.empty()) metadata[kBuffersKey] = dumped(names);
  if (!extras.aliases.empty()) metadata[kAliasesKey] = dumped(extras.aliases);
}

void add_aliases(const Metadata& metadata, Tensors& tensors) {
  for (const auto& [alias, name] : names_under<Metadata>(metadata, kAliasesKey)) {
    const auto found = std::ranges::find(tensors, name, &Tensors::value_type::first);
    if (found != tensors.end()) tensors.emplace_back(alias, Array(found->second));
  }
}

std::vector<std::string> extra_names(const Metadata& metadata) {
  auto names = names_under<std::vector<std::string>>(metadata, kBuffersKey);
  for (const auto& alias : names_under<Metadata>(metadata, kAliasesKey))
    names.push_back(alias.first);
  for (const std::string& table : server_table_names(metadata))
    names.insert(names.end(), {table + ".ids", table + ".weight"});
  return names;
}

std::vector<std::string> server_table_names(const Metadata& metadata) {
  return names_under<std::vector<std::string>>(metadata, kTablesKey);
}

void note_server_tables(const std::vector<std::string>& names, Metadata& metadata) {
  metadata[kTablesKey] = dumped(names);
  metadata["easgd_format"] = std::max<std::string>(metadata["easgd_format"], "2");
}

void save_tensors(const std::string& path, const Tensors& tensors, Metadata metadata) {
  // Wider numbers go first, which keeps all aligned.
  Tensors in_order = tensors;
  std::ranges::stable_sort(in_order, std::greater(),
                           [](const auto& tensor) { return tensor.second.type.width; });
  std::vector<Array> parts;
  const std::map<std::string, Array> arrays(tensors.begin(), tensors.end());
  nlohmann::json header;
  std::size_t begin = 0;
  for (const auto& [name, array] : in_order) {
    const std::size_t end = begin + parts.emplace_back(array).bytes.size();
    const auto* type = std::ranges::find(kTypes, array.type, &decltype(kTypes)::value_type::second);
    header[name] = {{"dtype", type->first}, {"shape", array.shape}, {"data_offsets", {begin, end}}};
    begin = end;
  }
  metadata.try_emplace("easgd_format", "1");
  for (const char* key : {"checksum", kContentKey}) metadata.erase(key);
  metadata = nlohmann::json::parse(dumped(metadata)).get<Metadata>();  // As it will be read.
  std::vector<std::string> keys;
  for (const auto& entry : metadata) {
    if (entry.first.find_first_of(",:") == std::string::npos) keys.push_back(entry.first);
  }
  metadata[kContentKey] = content_checksum(join(keys, ","), metadata, arrays);
  metadata["checksum"] = checksum(parts);
  header[kMetadataKey] = metadata;
  std::string text = dumped(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();
  FileWriter file(path);
  file.append({reinterpret_cast<const char*>(&length), kLengthBytes});
  file.append(text);
  for (const Array& part : parts)
    part.each_block([&](std::string_view bytes) { file.append(bytes); });
  file.commit();
}

void join_tensor_files(const std::vector<std::string>& parts,
                       const std::function<void(const Tensors&, const Metadata&)>& use) {
  std::deque<SafetensorsFile> files;
  Tensors tensors;
  for (const std::string& part : parts) {
    SafetensorsFile& file = files.emplace_back(part);
    for (const std::string& name : file.names()) tensors.emplace_back(name, file.read(name));
  }
  add_aliases(files.front().metadata, tensors);
  use(tensors, files.front().metadata);
}

Metadata load_tensors(const std::string& path, const std::vector<Variable>& variables,
                      float* arena) {
  return load_tensors({path}, variables, arena, {});
}

Metadata load_tensors(const std::vector<std::string>& paths, const std::vector<Variable>& variables,
                      float* arena, const Extras& extras) {
  std::deque<SafetensorsFile> files;
  std::map<std::string, Array> arrays;
  for (const std::string& path : paths) arrays.merge(files.emplace_back(path).arrays);
  std::vector<Variable> wanted = variables;
  rename_former(extras, arrays, wanted);
  std::vector<std::string> others = extra_names(files.front().metadata);
  for (const auto& buffer : extras.buffers) others.push_back(buffer.first);
  std::set<std::string> names;
  for (const Variable& variable : wanted) names.insert(variable.name);
  for (const std::string& name : others) {
    if (!names.contains(name)) arrays.erase(name);
  }
  check_same_model(paths.front(), arrays, wanted);
  for (const Variable& variable : wanted)
    place_in_memory(variable, arrays.at(variable.name).bytes.data(), arena);
  return files.front().metadata;
}

}  // namespace easgd
