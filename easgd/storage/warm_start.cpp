#include "easgd/storage/warm_start.h"

#include <fmt/format.h>

#include <algorithm>
#include <cfloat>
#include <numeric>

#include "easgd/base/config_reading.h"
#include "easgd/base/text.h"
#include "easgd/config/node.h"
#include "easgd/storage/file_order.h"
#include "easgd/storage/safetensors.h"
#include "kernels/cpu/flat.h"

namespace easgd {

WarmStart::WarmStart(Options train, const std::vector<Variable>& variables)
    : train_(train), variables_(variables) {
  if (!train.has_section("init_from")) {
    if (train.has("init_from")) path_ = train.path("init_from");
    return;
  }
  Options options = train.section("init_from");
  path_ = options.path("path");
  if (!options.has("map")) return;
  for (const Options& item : options.sections("map")) read_mapping(item);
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
  const auto file = config::blame(train_, "init_from", [&] { return ArrayFile::open(path_); });
  const std::vector<std::string> offered = file->names();
  std::vector<std::string> unused = offered;
  std::erase_if(unused, [&](const std::string& name) {
    return extras.aliases.contains(name) || extras.buffers.contains(name);
  });
  std::vector<std::string> fresh;
  for (const Variable& variable : variables_) {
    const bool mapped = mappings_.contains(variable.name);
    const Mapping mapping =
        mapped ? mappings_.at(variable.name) : Mapping{.from = variable.name, .options = train_};
    if (std::count(offered.begin(), offered.end(), mapping.from) == 0) {
      if (mapped)
        mapping.options.fail("from", fmt::format("{} has no \"{}\"; it has {}", path_, mapping.from,
                                                 some_in_full(offered)));
      fresh.push_back(variable.name);
      continue;
    }
    const Array array = file->read(mapping.from);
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
    std::erase(unused, mapping.from);
  }
  for (const tables::ServerTable& table : server_tables) {
    if (!config::blame(train_, "init_from",
                       [&] { return TableTensors::find(*file, path_, table); })) {
      fresh.push_back(fmt::format("{0} (which needs {0}.ids and {0}.weight)", table.name));
      continue;
    }
    for (const char* role : {".ids", ".weight"}) std::erase(unused, table.name + role);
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
    lines.push_back(
        fmt::format("train.init_from does not use these of {}: {}", path_, some_in_full(unused)));
  return lines;
}

}  // namespace easgd
