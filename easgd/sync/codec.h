#pragma once

#include <algorithm>
#include <map>
#include <optional>
#include <string>

#include "kernels/packing.h"

namespace easgd::sync {

/// How floats travel, as words of four bytes. It knows nothing of algorithms.
class Codec {
 public:
  virtual ~Codec() = default;

  virtual std::size_t words(std::size_t count) const = 0;
  /// What is not finite must stay so.
  virtual void encode(const float* values, float* words, std::size_t count) const = 0;
  /// to = the values; or, unless `factor` is 0, to += factor * the values.
  virtual void decode(const float* words, float* to, std::size_t count, float factor) const = 0;
  /// Encodes values - base. Then sum = base + that, bit for bit as `decode` adds it, so what the
  /// words have left out is still between the values and the sum. `sum` may be either of them.
  virtual void encode_change(const float* values, const float* base, float* words, float* sum,
                             std::size_t count) const;
  /// False if any value is larger in size than `limit`, or is NaN.
  virtual bool is_within(const float* words, std::size_t count, float limit) const = 0;
  /// The sum of (value - from)^2, or of value^2 if `from` is null.
  virtual double squared_distance(const float* words, const float* from, std::size_t count) const;
  /// The codec for whole weights, which need more bits than their changes do.
  virtual const Codec& for_weights() const { return *this; }
  /// Set if kernels know its words, and take its whole weights as bf16.
  virtual std::optional<kernels::Packing> packing() const { return std::nullopt; }
  /// Whether the words are the floats themselves.
  virtual bool is_exact() const { return false; }

  /// How many of the center's moves a shard keeps in it: as many as take fewer bytes than the
  /// center. So a worker whose link can keep up with the moves can also catch up with them.
  std::size_t moves_kept() const {
    return (kernels::kPackedBlock - 1) / words(kernels::kPackedBlock);
  }
};

/// By their names in `elastic.wire`. Add to it only before a job starts.
std::map<std::string, const Codec*>& codecs();

/// The codecs of an exchange's two directions.
struct Wire {
  /// What a request of `count` values takes of its sender's credit. The reply takes its place.
  std::size_t room_words(std::size_t count) const {
    return std::max(up->words(count), down->words(count));
  }

  const Codec* up = codecs().at("fp32");
  const Codec* down = up;
};

}  // namespace easgd::sync
