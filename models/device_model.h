#pragma once

#include <span>
#include <vector>

#include "easgd/model.h"
#include "easgd/tables/row_block.h"
#include "kernels/device.h"

namespace easgd {

/// A table of which a model reads a few rows for each sample, in one layer or in several.
struct Lookup {
  std::size_t index;  ///< Among the variables, or else among the server tables.
  bool is_on_servers;
  std::size_t ids_a_sample;
  std::size_t width;
  /// An earlier lookup of a server table with the very same ids, as a wide part has those of a
  /// deep.
  std::optional<std::size_t> twin;
};

/// A lookup's part of a pass, in the device's memory.
struct LookupMemory {
  const std::uint32_t* ids;
  float* gradient;  ///< Receives a row for each id, in place of the table's part of the arena.
  const float* rows = nullptr;  ///< Of a server table: those that the ids number.
};

/// What a model is trained and scored on beside its label. Offsets are within a sample.
struct Objective {
  /// Each gives one number, which `Pass::outputs` gets for all rows after the outputs before it.
  struct Output {
    std::string label;
    std::size_t label_offset;
    kernels::LossKind loss;
    float weight;
  };

  std::vector<Output> others;
  std::optional<std::size_t> weight_offset;
  std::optional<std::size_t> group_offset;
  std::size_t group_floats = 0;
  std::size_t sample_size = 0;
};

/// A model that runs on any device. The pointers of its passes are to that device's memory. A
/// training pass also writes to those weights that are statistics.
class DeviceModel : public Model {
 public:
  /// Allocates all that passes of this size and kind will need. The device must outlive the model.
  virtual void prepare(kernels::Device& device, int batch_size, bool training) = 0;
  /// Floats of activations that one row of a training pass needs.
  virtual std::size_t activations_per_row() const = 0;
  /// With one output, the labels of a pass and `classes()` are as its kind says.
  virtual kernels::LossKind loss() const = 0;

  virtual const Objective& objective() const = 0;
  virtual const std::vector<tables::ServerTable>& server_tables() const = 0;

  /// In the order of their variables, and then of the server tables.
  virtual std::vector<Lookup> lookups() const = 0;
  /// The ids that as many samples as fill `ids` bring to the table, before any is cut down to a
  /// bucket. `marks` get `kNoId` where one is missing, and otherwise 0. All are in host memory.
  virtual void read_ids(std::size_t lookup, const float* samples, std::span<std::uint64_t> ids,
                        std::span<std::uint32_t> marks) const = 0;
  /// The rows that they read: of the table, or for a server table of `block`, which gains its ids.
  virtual void find_rows(std::size_t lookup, const float* samples, std::span<std::uint32_t> rows,
                         tables::RowBlock* block) = 0;
  /// `run` finds the rows itself, which serves only to evaluate in host memory.
  virtual void run_with(const Pass& pass, std::span<const LookupMemory> lookups) = 0;
  /// Where `run` reads server tables. It must outlive those calls.
  virtual void read_rows_from(tables::RowSource* source) = 0;
};

/// Call it before any model's first pass of a size and kind.
inline void prepare_model(Model& model, kernels::Device& device, int batch_size, bool training) {
  if (auto* on_device = dynamic_cast<DeviceModel*>(&model))
    on_device->prepare(device, batch_size, training);
}

inline kernels::LossKind loss_of(const Model& model) {
  const auto* on_device = dynamic_cast<const DeviceModel*>(&model);
  return on_device != nullptr ? on_device->loss() : kernels::LossKind::kSoftmax;
}

inline std::vector<tables::ServerTable> server_tables_of(const Model& model) {
  const auto* on_device = dynamic_cast<const DeviceModel*>(&model);
  return on_device != nullptr ? on_device->server_tables() : std::vector<tables::ServerTable>();
}

inline const Objective& objective_of(const Model& model) {
  static const Objective plain;
  const auto* on_device = dynamic_cast<const DeviceModel*>(&model);
  return on_device != nullptr ? on_device->objective() : plain;
}

}  // namespace easgd
