// The layers of click models: embeddings, and those that multiply features with each other.

#include <fmt/format.h>

#include <algorithm>

#include "data/ids.h"
#include "easgd/base/text.h"
#include "easgd/protocol/row_messages.h"
#include "models/layer_reader.h"

namespace easgd {

void LayerReader::embedding(bool bag) {
  LayerSpec spec{.crosses_ids = options_.flag("cross", false)};
  read_id_sources(spec);
  options_.has("table") ? share_table(spec) : make_table(spec);
  Lookup& lookup = architecture_.lookups[spec.lookup];
  spec.ids_before = std::exchange(lookup.ids_a_sample, lookup.ids_a_sample + spec.ids_a_sample);

  const bool mean = bag && options_.choice("combiner", {"mean", "sum"}, "mean") == "mean";
  const auto ids = static_cast<int>(spec.ids_a_sample);
  const auto width = static_cast<int>(lookup.width);
  const std::optional<std::size_t> weights = spec.ids.front().weights;
  if (weights) spec.inputs = {values_of({0, {ids}, 1, IdSource{*weights, spec.ids_a_sample}})};
  spec.shape = [=](int batch_size, bool) {
    return kernels::Embedding{bag ? batch_size : batch_size * ids, bag ? ids : 1, width, mean,
                              weights.has_value()};
  };
  if (!options_.has("table")) owners_[name_] = specs_.size();
  push(spec, {std::int64_t{bag ? 1 : ids} * width}, 1);
  flow_.field_width = width;
}

void LayerReader::read_id_sources(LayerSpec& spec) {
  std::size_t& count = spec.ids_a_sample = spec.crosses_ids ? 1 : 0;
  for (const Flow& input : inputs_) {
    if (!input.in_sample) {
      options_.fail("", fmt::format("{} reads ids from the data, and not from a layer; name a "
                                    "categorical column, as in `input: COLUMN`",
                                    name_));
    }
    if (input.in_sample->weights && inputs_.size() > 1)
      options_.fail("inputs", "a column with id_weights needs an embedding to itself");
    spec.ids.push_back(*input.in_sample);
    count = spec.crosses_ids ? count * input.in_sample->count : count + input.in_sample->count;
    if (count > 1 << 24) options_.fail("", "reads over 2^24 ids a sample");
  }
}

void LayerReader::make_table(LayerSpec& spec) {
  const std::int64_t width = options_.integer("dim", {1, tables::kMaxWidth});
  spec.lookup = architecture_.lookups.size();
  Lookup& lookup = architecture_.lookups.emplace_back(Lookup{
      variables_.variables().size(), !options_.has("buckets"), 0, static_cast<std::size_t>(width)});
  if (!lookup.is_on_servers) {
    for (const char* key : {"min_count", "expire_after_steps", "expected_ids"}) {
      if (options_.has(key)) options_.fail(key, "is for a table of exact ids; remove `buckets`");
    }
    const std::int64_t buckets = options_.integer("buckets", {1, 4e9});
    spec.deviation = options_.number("init_stddev", {0, 1e3}, 0.05);
    spec.weight = declare("weight", {buckets, width}, {.policy = Policy::kByRows});
    return;
  }
  if (std::ranges::any_of(spec.ids,
                          [](const IdSource& each) { return each.floats != kFloatsAWideId; })) {
    options_.fail("", fmt::format("{} has no `buckets`, so it needs exact ids, which plain numbers "
                                  "do not keep; list its columns in data.categorical",
                                  name_));
  }
  std::vector<tables::ServerTable>& all = architecture_.server_tables;
  if (all.size() == protocol::kMaxServerTables)
    options_.fail("", fmt::format("a model has at most {} server tables", all.size()));
  lookup.index = all.size();
  all.push_back(tables::ServerTable::read(name_, static_cast<std::uint32_t>(width), options_));
}

void LayerReader::share_table(LayerSpec& spec) {
  const std::string name = options_.text("table");
  if (!owners_.contains(name))
    options_.fail("table", in_quotes(name) + " is no earlier embedding with a table of its own");
  const LayerSpec& owner = specs_[owners_[name]];
  // Several columns of one layer are kept apart by their places in its list.
  if (owner.ids.size() != spec.ids.size() || owner.crosses_ids != spec.crosses_ids) {
    options_.fail("table", fmt::format("{} and {} would never meet in a row; give them as many "
                                       "columns each, and the same `cross`",
                                       name_, name));
  }
  if (architecture_.lookups[owner.lookup].is_on_servers &&
      !std::ranges::equal(spec.ids, owner.ids, {}, &IdSource::floats, &IdSource::floats))
    options_.fail("table",
                  name + " needs exact ids; list this layer's columns in data.categorical");
  spec.lookup = owner.lookup;
  spec.weight = owner.weight;
  spec.deviation = owner.deviation;
}

void LayerReader::join_flat(const std::vector<Flow>& parts) {
  LayerSpec spec{.kind = LayerSpec::Kind::kConcat};
  std::int64_t size = 0;
  for (const Flow& part : parts) {
    refuse_flat_image(part);
    if (part.shape.size() != 1)
      options_.fail("",
                    fmt::format("{} takes vectors, and not {}", name_, format_shape(part.shape)));
    spec.inputs.push_back(values_of(part));
    size += part.shape.front();
  }
  parts.size() > 1 ? push(spec, {size}, 1) : void(flow_ = {spec.inputs.front(), {size}});
}

void LayerReader::multiply(const std::vector<Flow>& pair, bool sums) {
  if (pair.size() != 2 || pair[0].shape != pair[1].shape)
    options_.fail("inputs", "name two layers of the same shape, as in `inputs: [a, b]`");
  const auto width = static_cast<int>(pair.front().size());
  join_flat(pair);
  const LayerSpec spec{.shape = [=](int batch_size, bool) -> kernels::LayerShape {
    if (sums) return kernels::PairwiseDots{batch_size, 2, width};
    return kernels::Multiply{batch_size, width};
  }};
  push(spec, {sums ? 1 : width}, 1);
}

void LayerReader::factorization_machine() {
  // An input that is no embedding is one field.
  const auto field_of = [](const Flow& flow) {
    return static_cast<int>(flow.field_width > 0 ? flow.field_width : flow.size());
  };
  const int width = field_of(inputs_.front());
  join_flat(inputs_);
  const int fields = static_cast<int>(flow_.size()) / width;
  if (fields < 2 ||
      !std::ranges::all_of(inputs_, [&](const Flow& each) { return field_of(each) == width; })) {
    options_.fail("", fmt::format("{} needs two or more fields of one size, such as embeddings of "
                                  "the same `dim`",
                                  name_));
  }
  push({.shape =
            [=](int batch_size, bool) {
              return kernels::PairwiseDots{batch_size, fields, width};
            }},
       {1}, 1);
}

// x ← x0 ⊙ (W x + b) + x, as in DCN-V2.
void LayerReader::cross_network() {
  const std::int64_t depth = options_.integer("depth", {1, 64}, 1);
  const std::int64_t rank = options_.has("rank") ? options_.integer("rank", {1, 1 << 24}) : 0;
  join_flat(inputs_);
  const Flow first = flow_;
  for (std::int64_t level = 0; level < depth; ++level) {
    const Flow before = flow_;
    if (rank > 0) add_dense(static_cast<int>(rank), false, fmt::format("{}.down.", level));
    add_dense(static_cast<int>(first.size()), false, fmt::format("{}.", level));
    multiply({first, flow_}, false);
    push({.kind = LayerSpec::Kind::kAdd, .inputs = {flow_.spec, before.spec}});
  }
}

}  // namespace easgd
