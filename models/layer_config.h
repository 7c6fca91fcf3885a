#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "easgd/options.h"
#include "easgd/variables.h"
#include "kernels/layer.h"
#include "models/device_model.h"

namespace easgd {

/// Where an embedding finds ids in a sample.
struct IdSource {
  std::size_t offset;
  std::size_t count;
  std::size_t floats = 0;              ///< Of each id of a categorical column; 0 for plain numbers.
  std::optional<std::size_t> weights;  ///< Where each id has one.

  bool operator==(const IdSource&) const = default;
};

/// One step of a model, checked against its inputs.
struct LayerSpec {
  enum class Kind {
    kSample,  ///< The model's input.
    kKernel,  ///< A device's layer.
    kSlice,   ///< Some columns of its input.
    kConcat,
    kAdd,
  };

  Kind kind = Kind::kKernel;
  std::vector<std::size_t> inputs;  ///< Earlier specs.
  std::size_t output_size = 0;      ///< Of one row.
  std::function<kernels::LayerShape(int batch_size, bool training)> shape;
  bool only_in_training = false;
  std::size_t offset = 0;     ///< A slice's.
  std::size_t positions = 1;  ///< In a row, at each of which a concat joins its inputs.

  std::optional<Variable> weight;
  std::optional<Variable> bias;
  std::optional<Variable> running_mean;
  std::optional<Variable> running_variance;
  std::optional<double> deviation;  ///< Of an embedding's first weights.

  // An embedding's.
  std::vector<IdSource> ids;
  bool crosses_ids = false;
  std::size_t ids_a_sample = 0;
  std::size_t lookup = 0;
  std::size_t ids_before = 0;  ///< For each sample, of the earlier layers that read its table.
};

struct Architecture {
  std::vector<LayerSpec> specs;  ///< The sample is the first.
  kernels::LossKind loss;
  std::vector<std::size_t>
      outputs;  ///< The specs of the label's, and then of the objective's others.
  Objective objective;
  std::vector<Lookup> lookups;
  std::vector<tables::ServerTable> server_tables;
};

/// One sample's shape.
Shape read_input(Options& model);
kernels::LossKind read_loss(Options& model);
/// Gives the `data` section the keys that follow from the layers. Throws InputError.
void ask_of_data(Options& model, Options& data);
/// The inputs of its embeddings, as the config spells them. Throws InputError.
std::vector<std::string> embedded_columns(Options& model);

/// Reads `model.layers` and what goes with them, and declares their variables. Throws InputError.
Architecture read_architecture(Options& model, const Shape& sample, VariableRegistry& variables);

}  // namespace easgd
