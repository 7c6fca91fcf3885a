#include "models/id_reader.h"

#include "data/ids.h"

namespace easgd {

IdReader::IdReader(const LayerSpec& spec, std::size_t sample_size, bool is_hashed)
    : sources_(spec.ids),
      crosses_(spec.crosses_ids),
      ids_a_sample_(spec.ids_a_sample),
      sample_size_(sample_size),
      mask_(is_hashed ? kIdLimit - 1 : ~std::uint64_t{0}) {}

inline std::optional<std::uint64_t> IdReader::id_in(const float* sample, const IdSource& source,
                                                    std::size_t index) const {
  if (source.floats == 0) return id_of_number(sample[source.offset + index]);
  const auto id = load_id(sample + source.offset + index * source.floats, source.floats);
  return id ? std::optional(*id & mask_) : id;
}

std::optional<std::uint64_t> IdReader::crossed_id(const float* sample, std::size_t index) const {
  std::uint64_t mixed = 0;
  for (const IdSource& source : sources_) {
    const auto id = id_in(sample, source, index % source.count);
    if (!id) return id;
    mixed = mix_ids(mixed, *id);
    index /= source.count;
  }
  return mixed;
}

void IdReader::read(const float* samples, std::span<std::uint64_t> ids,
                    std::span<std::uint32_t> marks) const {
  for (std::size_t use = 0; use < ids.size(); samples += sample_size_) {
    const auto put = [&](bool is_there, std::uint64_t id) {
      ids[use] = id;
      marks[use++] = is_there ? 0 : kernels::Embedding::kNoId;
    };
    for (std::size_t index = 0; crosses_ && index < ids_a_sample_; ++index) {
      const auto id = crossed_id(samples, index);
      put(id.has_value(), id.value_or(0));
    }
    for (std::size_t column = 0; !crosses_ && column < sources_.size(); ++column) {
      for (std::size_t index = 0; index < sources_[column].count; ++index) {
        const auto id = id_in(samples, sources_[column], index);
        put(id.has_value(), sources_.size() > 1 ? mix_ids(column, id.value_or(0)) : id.value_or(0));
      }
    }
  }
}

}  // namespace easgd
