#include "models/layer_model.h"

#include <algorithm>
#include <map>

#include "easgd/base/random.h"
#include "models/fusion.h"
#include "models/id_reader.h"
#include "models/network.h"

namespace easgd {
namespace {

static_assert(kernels::Embedding::kNoId == tables::DistinctRows::kNone);

/// Of one row, with room for gradients. Count them before fusing: a GPU's fused layer still holds
/// its convolution's whole output.
std::size_t activations_of(const Architecture& architecture) {
  std::size_t sum = 0;
  std::size_t widest = 0;
  for (const LayerSpec& spec : std::span(architecture.specs).subspan(1)) {
    sum += spec.output_size;
    widest = std::max(widest, spec.output_size);
  }
  return sum + 2 * widest;
}

class LayerModel final : public DeviceModel {
 public:
  explicit LayerModel(const Architecture& architecture)
      : architecture_(fused(architecture)), layer_activations_(activations_of(architecture)) {
    tables_.resize(architecture_.lookups.size());
    for (const LayerSpec& spec : architecture_.specs) {
      if (spec.ids.empty()) continue;
      Table& table = tables_[spec.lookup];
      table.buckets = spec.weight ? spec.weight->shape.front() : 0;
      table.readers.emplace_back(spec, architecture_.specs.front().output_size, table.buckets > 0);
    }
  }

  const Objective& objective() const override { return architecture_.objective; }
  const std::vector<tables::ServerTable>& server_tables() const override {
    return architecture_.server_tables;
  }
  kernels::LossKind loss() const override { return architecture_.loss; }

  int classes() const override {
    if (loss() == kernels::LossKind::kSoftmax)
      return static_cast<int>(architecture_.specs[architecture_.outputs.front()].output_size);
    return loss() == kernels::LossKind::kBinary ? 2 : 0;
  }

  /// Glorot's uniform weights and zero biases, as in TensorFlow. A norm starts as no change.
  void initialize(float* weights, std::uint64_t seed) const override {
    for (const LayerSpec& spec : architecture_.specs) {
      if (spec.running_variance)
        std::fill_n(spec.running_variance->in(weights), spec.running_variance->size, 1.0F);
      if (!spec.weight) continue;
      const Variable& weight = *spec.weight;
      if (weight.shape.size() == 1) {
        std::fill_n(weight.in(weights), weight.size, 1.0F);
        continue;
      }
      const std::size_t fans = weight.size / weight.shape[0] + weight.size / weight.shape[1];
      const double limit = spec.deviation ? *spec.deviation * std::sqrt(3)
                                          : std::sqrt(6 / static_cast<double>(fans));
      Random random(seed, weight.offset);
      std::generate_n(weight.in(weights), weight.size,
                      [&] { return static_cast<float>(random.uniform(-limit, limit)); });
    }
  }

  void prepare(kernels::Device& device, int batch_size, bool training) override {
    networks_.try_emplace({batch_size, training}, device, architecture_, batch_size, training);
  }

  std::size_t activations_per_row() const override {
    std::size_t sum = layer_activations_;
    for (const Lookup& lookup : lookups()) sum += lookup.ids_a_sample * (lookup.width + 3);
    return sum;
  }

  std::vector<Lookup> lookups() const override { return architecture_.lookups; }

  void read_ids(std::size_t lookup, const float* samples, std::span<std::uint64_t> ids,
                std::span<std::uint32_t> marks) const override {
    const std::size_t count = ids.size() / architecture_.lookups[lookup].ids_a_sample;
    std::size_t begin = 0;
    for (const IdReader& reader : tables_[lookup].readers) {
      const std::size_t size = count * reader.ids_a_sample();
      reader.read(samples, ids.subspan(begin, size), marks.subspan(begin, size));
      begin += size;
    }
  }

  void find_rows(std::size_t lookup, const float* samples, std::span<std::uint32_t> rows,
                 tables::RowBlock* block) override {
    ids_.resize(rows.size());
    read_ids(lookup, samples, ids_, rows);
    const std::uint64_t buckets = tables_[lookup].buckets;
    if (buckets == 0) return block->tables[architecture_.lookups[lookup].index].add(ids_, rows);
    for (std::size_t use = 0; use < rows.size(); ++use)
      rows[use] |= static_cast<std::uint32_t>(ids_[use] % buckets);
  }

  void read_rows_from(tables::RowSource* source) override {
    source_ = source;
    block_ = std::make_shared<tables::RowBlock>(architecture_.server_tables);
  }

  void run_with(const Pass& pass, std::span<const LookupMemory> lookups) override {
    networks_.at({pass.rows, pass.gradients != nullptr}).run(pass, lookups);
  }

  void run(const Pass& pass) override {
    if (!tables_.empty() &&
        (pass.gradients != nullptr || (!server_tables().empty() && source_ == nullptr)))
      throw std::logic_error("a table needs run_with, or a source of its rows");
    if (block_) block_->clear();
    std::vector<LookupMemory> memory;
    for (const Lookup& lookup : architecture_.lookups) {
      std::vector<std::uint32_t>& rows = tables_[memory.size()].rows;
      rows.resize(pass.rows * lookup.ids_a_sample);
      find_rows(memory.size(), pass.inputs, rows, block_.get());
      memory.push_back({rows.data(), nullptr,
                        lookup.is_on_servers ? block_->tables[lookup.index].rows.data() : nullptr});
    }
    if (!server_tables().empty()) source_->read(block_);
    run_with(pass, memory);
  }

 private:
  struct Table {
    std::vector<IdReader> readers;
    std::uint64_t buckets = 0;        ///< 0 for a server table.
    std::vector<std::uint32_t> rows;  ///< Of the last `run`.
  };

  Architecture architecture_;
  std::size_t layer_activations_;
  std::vector<Table> tables_;  ///< By lookup.
  std::vector<std::uint64_t> ids_;
  tables::RowSource* source_ = nullptr;
  std::shared_ptr<tables::RowBlock> block_;
  std::map<std::pair<int, bool>, Network> networks_;
};

}  // namespace

std::unique_ptr<Model> make_layer_model(Options& options, const Shape& sample,
                                        VariableRegistry& variables) {
  return std::make_unique<LayerModel>(read_architecture(options, sample, variables));
}

}  // namespace easgd
