#include "easgd/sync/codec.h"

#include <algorithm>
#include <array>
#include <vector>

#include "easgd/protocol/payload.h"
#include "kernels/cpu/few_bits.h"
#include "kernels/cpu/flat.h"
#include "kernels/cpu/narrow.h"

namespace easgd::sync {
namespace {

using kernels::Packing;

double distance_of(const float* values, const float* from, std::size_t count) {
  return from != nullptr ? kernels::cpu::squared_distance(values, from, count)
                         : kernels::cpu::sum_of_squares(values, count);
}

class Float32 final : public Codec {
 public:
  std::size_t words(std::size_t count) const override { return count; }
  void encode(const float* values, float* words, std::size_t count) const override {
    if (values != words) std::copy_n(values, count, words);
  }
  void decode(const float* words, float* to, std::size_t count, float factor) const override {
    factor == 0 ? encode(words, to, count) : kernels::cpu::mix(to, 1, words, factor, count);
  }
  bool is_within(const float* words, std::size_t count, float limit) const override {
    return kernels::cpu::all_within(words, count, limit);
  }
  double squared_distance(const float* words, const float* from, std::size_t count) const override {
    return distance_of(words, from, count);
  }
  bool is_exact() const override { return true; }
};

class Packed final : public Codec {
 public:
  explicit Packed(Packing packing) : packing_(packing) {}

  std::size_t words(std::size_t count) const override { return packed_words(packing_, count); }
  void encode(const float* values, float* words, std::size_t count) const override {
    kernels::cpu::pack(packing_, words, values, count);
  }
  void decode(const float* words, float* to, std::size_t count, float factor) const override {
    kernels::cpu::unpack(packing_, to, words, factor, count);
  }
  void encode_change(const float* values, const float* base, float* words, float* sum,
                     std::size_t count) const override {
    has_few_bits(packing_) ? kernels::cpu::pack_change(packing_, words, values, base, sum, count)
                           : Codec::encode_change(values, base, words, sum, count);
  }
  bool is_within(const float* words, std::size_t count, float limit) const override {
    return kernels::cpu::packed_within(packing_, words, count, limit);
  }
  double squared_distance(const float* words, const float* from, std::size_t count) const override {
    std::array<float, 8 * kernels::kPackedBlock> block;
    double total = 0;
    for (std::size_t at = 0; at < count; at += block.size()) {
      const std::size_t size = std::min(block.size(), count - at);
      decode(words + this->words(at), block.data(), size, 0);
      total += distance_of(block.data(), from != nullptr ? from + at : nullptr, size);
    }
    return total;
  }
  const Codec& for_weights() const override;
  std::optional<Packing> packing() const override { return packing_; }

 private:
  Packing packing_;
};

// Whole weights in int8 would be coarser than a period's changes to them.
const Codec& Packed::for_weights() const { return *codecs().at("bf16"); }

}  // namespace

void Codec::encode_change(const float* values, const float* base, float* words, float* sum,
                          std::size_t count) const {
  const auto change = protocol::Payload::copy_of(values, count);
  kernels::cpu::mix(change.data, 1, base, -1, count);
  encode(change.data, words, count);
  if (sum != base) std::copy_n(base, count, sum);
  decode(words, sum, count, 1);
}

double Codec::squared_distance(const float* words, const float* from, std::size_t count) const {
  std::vector<float> values(count);
  decode(words, values.data(), count, 0);
  return distance_of(values.data(), from, count);
}

// Never destroyed, since a client's thread may outlive `main`.
std::map<std::string, const Codec*>& codecs() {
  static auto* const all =
      new std::map<std::string, const Codec*>{{"fp32", new Float32},
                                              {"bf16", new Packed(Packing::kBf16)},
                                              {"int8", new Packed(Packing::kInt8)},
                                              {"int4", new Packed(Packing::kInt4)},
                                              {"int2", new Packed(Packing::kInt2)}};
  return *all;
}

}  // namespace easgd::sync
