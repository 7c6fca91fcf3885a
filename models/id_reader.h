#pragma once

#include "models/layer_config.h"

namespace easgd {

/// Finds in samples the ids that one embedding layer reads.
class IdReader {
 public:
  /// A hashed table gets the same ids of 48 bits, whatever other tables its model has.
  IdReader(const LayerSpec& spec, std::size_t sample_size, bool is_hashed);

  std::size_t ids_a_sample() const { return ids_a_sample_; }
  /// As `DeviceModel::read_ids`.
  void read(const float* samples, std::span<std::uint64_t> ids,
            std::span<std::uint32_t> marks) const;

 private:
  std::optional<std::uint64_t> id_in(const float* sample, const IdSource& source,
                                     std::size_t index) const;
  std::optional<std::uint64_t> crossed_id(const float* sample, std::size_t index) const;

  std::vector<IdSource> sources_;
  bool crosses_;
  std::size_t ids_a_sample_;
  std::size_t sample_size_;
  bool is_hashed_;
};

}  // namespace easgd
