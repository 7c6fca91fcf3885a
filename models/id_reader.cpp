#include "models/id_reader.h"

#include <fmt/format.h>
#include <xxhash.h>

#include "data/ids.h"

namespace easgd {
namespace {

std::uint64_t hash_of_digits(std::uint64_t id, bool is_negative) {
  const fmt::format_int digits =
      is_negative ? fmt::format_int(static_cast<std::int64_t>(id)) : fmt::format_int(id);
  return XXH64(digits.data(), digits.size(), 0);
}

}  // namespace

IdReader::IdReader(const LayerSpec& spec, std::size_t sample_size, bool is_hashed)
    : sources_(spec.ids),
      crosses_(spec.crosses_ids),
      ids_a_sample_(spec.ids_a_sample),
      sample_size_(sample_size),
      is_hashed_(is_hashed) {}

inline std::optional<std::uint64_t> IdReader::id_in(const float* sample, const IdSource& source,
                                                    std::size_t index) const {
  if (source.floats == 0) return id_of_number(sample[source.offset + index]);
  const float* at = sample + source.offset + index * source.floats;
  const auto id = load_id(at, source.floats);
  if (!id || !is_hashed_ || source.floats != kFloatsAWideId) return id;
  return (*at < kMarkOfLarge ? *id : hash_of_digits(*id, *at >= kMarkOfNegative)) % kIdLimit;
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
  const std::size_t count = ids.size() / ids_a_sample_;
  const auto read_each = [&](std::size_t place, const auto& id_of) {
    for (std::size_t sample = 0; sample < count; ++sample) {
      const std::optional<std::uint64_t> id = id_of(samples + sample * sample_size_);
      ids[sample * ids_a_sample_ + place] = id.value_or(0);
      marks[sample * ids_a_sample_ + place] = id ? 0 : kernels::Embedding::kNoId;
    }
  };
  std::size_t place = 0;
  for (; crosses_ && place < ids_a_sample_; ++place)
    read_each(place, [&](const float* sample) { return crossed_id(sample, place); });
  for (std::size_t column = 0; !crosses_ && column < sources_.size(); ++column) {
    const IdSource source = sources_[column];
    const bool is_mixed = sources_.size() > 1;
    for (std::size_t index = 0; index < source.count; ++index) {
      read_each(place++, [&](const float* sample) -> std::optional<std::uint64_t> {
        const auto id = id_in(sample, source, index);
        if (!id) return std::nullopt;
        return is_mixed ? mix_ids(column, *id) : *id;
      });
    }
  }
}

}  // namespace easgd
