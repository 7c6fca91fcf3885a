#include "easgd/storage/warm_start.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <numeric>

#include "easgd/base/config_reading.h"
#include "easgd/base/folders.h"
#include "easgd/base/log.h"
#include "easgd/base/text.h"
#include "easgd/config/node.h"
#include "easgd/storage/file_order.h"
#include "easgd/storage/run_directory.h"
#include "easgd/storage/safetensors.h"
#include "kernels/cpu/flat.h"

namespace easgd {

WarmStart::WarmStart(Options train, const std::vector<Variable>& variables)
    : train_(train), variables_(variables), path_(path_in(train)) {
  if (!train.has_section("init_from") || !train.section("init_from").has("map")) return;
  for (const Options& item : train.section("init_from").sections("map")) read_mapping(item);
}

std::string WarmStart::path_in(Options train) {
  if (train.has_section("init_from")) return train.section("init_from").path("path");
  return train.has("init_from") ? train.path("init_from") : "";
}

const Checkpoints::Found& WarmStart::origin() const {
  if (origin_) return *origin_;
  if (!is_folder(path_)) return origin_.emplace(Checkpoints::Found{{path_}});
  const RunDirectory run(path_);
  const Checkpoints checkpoints(run.checkpoints());
  origin_ = config::blame(train_, "init_from", [&] { return checkpoints.find(std::nullopt); });
  if (!origin_ && file_exists(run.model_file()))
    origin_.emplace(Checkpoints::Found{{run.model_file()}});
  if (!origin_)
    train_.fail("init_from",
                path_ + " has no checkpoint; name a run directory or a file of weights");
  return *origin_;
}

std::deque<RowFile> WarmStart::open_rows() const {
  if (path_.empty() || origin().manifest.row_files.empty()) return {};
  return Checkpoints(RunDirectory(path_).checkpoints()).open_rows(origin().manifest.row_files);
}

std::set<std::string> WarmStart::mapped_layers() const {
  std::set<std::string> layers;
  for (const auto& each : mappings_) layers.insert(each.first.substr(0, each.first.rfind('.')));
  return layers;
}

std::optional<std::string> WarmStart::optimizer_file(const std::string& task,
                                                     std::size_t rank) const {
  if (path_.empty()) return std::nullopt;
  if (!file_exists(path_))
    log::warning("this task cannot see train.init_from, so its optimizer starts afresh");
  if (!is_folder(path_)) return std::nullopt;
  const RunDirectory run(path_);
  std::set<std::string> tasks;
  for (const std::string& name : names_in(run.optimizer_folder())) {
    if (name.ends_with(".safetensors") || name.ends_with(".npz"))
      tasks.insert(split(name, '.').front());
  }
  if (!tasks.empty()) {
    return run.optimizer_file(
        tasks.contains(task)
            ? task
            : *std::next(tasks.begin(), static_cast<std::ptrdiff_t>(rank % tasks.size())));
  }
  log::warning(path_ + " has no worker's optimizer state, so this one's starts afresh");
  return std::nullopt;
}

void WarmStart::apply_state(const ShardState& state) const {
  for (const auto& [slot, values] : state) {
    if (path_.empty() || !origin().slot_files.contains(slot)) continue;
    const auto file = open_safetensors(origin().slot_files.at(slot));
    const std::vector<std::string> names = file->names();
    for (const Variable& variable : variables_) {
      if (!mappings_.contains(variable.name) && std::ranges::binary_search(names, variable.name) &&
          file->describe(variable.name).shape == variable.shape)
        place_in_memory(variable, file->read(variable.name).floats().data(), values.data());
    }
  }
}

void WarmStart::read_mapping(Options item) {
  std::vector<std::string> names;
  for (const Variable& variable : variables_) names.push_back(variable.name);
  const std::string to = item.text("to");
  if (std::count(names.begin(), names.end(), to) == 0) {
    item.fail("to",
              fmt::format("the model has no \"{}\"; did you mean \"{}\"?", to, nearest(to, names)));
  }
  Mapping mapping{.from = item.text("from", to), .options = item};
  if (item.has("transpose") && item.node().find("transpose")->kind == config::Node::Kind::kList) {
    mapping.axes = item.integers("transpose", {0, 63});
  } else {
    mapping.from_tensorflow = item.flag("transpose", false);
  }
  mapping.channels_last = item.flag("channels_last", false);
  if (!mappings_.emplace(to, mapping).second)
    item.fail("to", fmt::format("\"{}\" is mapped twice", to));
}

std::vector<std::int64_t> WarmStart::axes_of(const Mapping& mapping, std::size_t rank) {
  std::vector<std::int64_t> axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  if (mapping.from_tensorflow && rank >= 2) {  // [..., in, out] becomes [out, in, ...].
    std::rotate(axes.begin(), axes.end() - 2, axes.end());
    std::swap(axes[0], axes[1]);
  }
  if (mapping.axes.empty()) return axes;
  if (!std::is_permutation(axes.begin(), axes.end(), mapping.axes.begin(), mapping.axes.end())) {
    mapping.options.fail(
        "transpose", fmt::format("must name each of the {} axes of {} once", rank, mapping.from));
  }
  return mapping.axes;
}

std::vector<std::string> WarmStart::apply(
    float* arena, const Extras& extras, std::span<const tables::ServerTable> server_tables) const {
  if (path_.empty()) return {};
  std::vector<std::unique_ptr<ArrayFile>> files;
  std::map<std::string, ArrayFile*> file_of;
  std::vector<std::string> offered;
  for (const std::string& path : origin().weight_files) {
    files.push_back(config::blame(train_, "init_from", [&] { return ArrayFile::open(path); }));
    for (const std::string& name : files.back()->names())
      file_of[offered.emplace_back(name)] = files.back().get();
  }
  std::set<std::string> unused(offered.begin(), offered.end());
  std::erase_if(unused, [&](const std::string& name) {
    return extras.aliases.contains(name) || extras.buffers.contains(name);
  });
  std::vector<std::string> fresh;
  for (const Variable& variable : variables_) {
    const bool mapped = mappings_.contains(variable.name);
    const Mapping mapping =
        mapped ? mappings_.at(variable.name) : Mapping{.from = variable.name, .options = train_};
    if (!file_of.contains(mapping.from)) {
      if (mapped)
        mapping.options.fail("from", fmt::format("{} has no \"{}\"; it has {}", path_, mapping.from,
                                                 some_in_full(offered)));
      fresh.push_back(variable.name);
      continue;
    }
    const Array array = file_of[mapping.from]->read(mapping.from);
    const std::vector<std::int64_t> axes = axes_of(mapping, array.shape.size());
    Shape shape;
    for (const std::int64_t axis : axes) shape.push_back(array.shape[axis]);
    if (shape != variable.shape) {
      const std::string problem = fmt::format("is {}, but the file gives {}",
                                              format_shape(variable.shape), format_shape(shape));
      if (mapped)
        mapping.options.fail("", fmt::format("{} {}; check `transpose`", variable.name, problem));
      fresh.push_back(fmt::format("{} (which {})", variable.name, problem));
      continue;
    }
    const std::vector<float> values = transposed(array.floats(), array.shape, axes);
    if (!kernels::cpu::all_within(values.data(), values.size(), FLT_MAX)) {
      train_.fail("init_from", fmt::format("{} in {} is not finite", mapping.from, path_));
    }
    if (mapping.channels_last && shape.size() == 2) {
      std::copy(values.begin(), values.end(), variable.in(arena));
    } else {
      place_in_memory(variable, values.data(), arena);
    }
    unused.erase(mapping.from);
  }
  const std::deque<RowFile> chain = open_rows();
  std::map<std::string, std::uint32_t> widths;
  for (const auto& table :
       chain.empty() ? std::vector<tables::ServerTable>() : chain.back().tables()) {
    widths[table.name] = table.width;
    unused.insert(table.name);
  }
  for (const tables::ServerTable& table : server_tables) {
    if (widths[table.name] == table.width) {
      unused.erase(table.name);
    } else if (config::blame(train_, "init_from",
                             [&] { return TableTensors::find(*files.front(), path_, table); })) {
      for (const char* role : {".ids", ".weight"}) unused.erase(table.name + role);
    } else {
      fresh.push_back(chain.empty()
                          ? fmt::format("{0} (which needs {0}.ids and {0}.weight)", table.name)
                          : table.name);
    }
  }
  if (fresh.size() == variables_.size() + server_tables.size()) {
    train_.fail(
        "init_from",
        fmt::format("nothing matches: the model has {}, and {} has {}. Pair them with `map`",
                    some_in_full(fresh), path_, some_in_full(offered)));
  }
  std::vector<std::string> lines;
  if (!fresh.empty())
    lines.push_back("train.init_from leaves these at their random start: " + some_in_full(fresh));
  if (!unused.empty())
    lines.push_back(fmt::format("train.init_from does not use these of {}: {}", path_,
                                some_in_full({unused.begin(), unused.end()})));
  return lines;
}

}  // namespace easgd
