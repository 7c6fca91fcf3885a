#pragma once

#include <array>
#include <map>

#include "models/layer_config.h"

namespace easgd {

/// What a layer or a part of the sample hands on.
struct Flow {
  std::size_t spec = 0;  ///< That makes it.
  Shape shape;
  /// Of the last image, which a flat tensor still has interleaved.
  std::int64_t channels = 1;
  /// Set for a part of the sample, which gets a spec of its own only if a layer reads its values.
  std::optional<IdSource> in_sample;
  std::int64_t field_width = 0;  ///< Of the rows that an embedding has put end to end.

  std::size_t size() const;
  bool is_flat_image() const { return shape.size() == 1 && channels > 1 && shape[0] != channels; }
};

/// Reads one layer, and adds its specs. Every failure is an InputError.
class LayerReader {
 public:
  /// The spec of each embedding that has a table of its own, by its name.
  using Owners = std::map<std::string, std::size_t>;

  static std::vector<std::string> types();

  LayerReader(Options options, std::string name, std::vector<Flow> inputs,
              Architecture& architecture, Owners& owners, VariableRegistry& variables);

  Flow read(const std::string& type);

 private:
  void dense();
  /// Its variables' names have `part` after the layer's.
  void add_dense(int units, bool relu, const std::string& part = {});
  void conv2d();
  void pool(bool average, bool global);
  void dropout();
  void norm(bool batch);
  void concat();
  void add();
  void activate(const std::string& kind);

  // In layer_reader_features.cpp.
  void embedding(bool bag);
  void read_id_sources(LayerSpec& spec);
  void make_table(LayerSpec& spec);
  void share_table(LayerSpec& spec);
  /// Makes the flow the values of these, end to end.
  void join_flat(const std::vector<Flow>& parts);
  void multiply(const std::vector<Flow>& pair, bool sums);
  void factorization_machine();
  void cross_network();

  std::string activation();
  LayerSpec with_weights(const Shape& shape, std::int64_t channels, const std::string& part = {});
  Variable declare(const std::string& role, const Shape& shape,
                   const VariableOptions& options = {});
  /// Makes it the flow, which has the given shape from then on.
  void push(LayerSpec spec, Shape shape, std::int64_t channels);
  void push(LayerSpec spec) { push(std::move(spec), flow_.shape, flow_.channels); }
  std::size_t values_of(const Flow& flow);
  void refuse_flat_image(const Flow& flow) const;
  int image_channels() const;
  std::array<int, 2> pair(const char* key, Range range);
  std::array<kernels::Axis, 2> slide(const char* window_key, bool stride_is_window);

  Options options_;
  std::string name_;
  std::vector<Flow> inputs_;
  Flow flow_;
  Architecture& architecture_;
  std::vector<LayerSpec>& specs_;
  Owners& owners_;
  VariableRegistry& variables_;
};

}  // namespace easgd
