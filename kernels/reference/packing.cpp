#include <algorithm>
#include <cmath>
#include <vector>

#include "kernels/reference/reference.h"

namespace easgd::kernels::reference {
namespace {

/// A block's first word, its codes, and the values that those stand for.
struct Rounded {
  std::uint32_t head = 0;
  std::vector<std::uint32_t> codes;
  std::vector<float> values;
};

float largest_size(const std::vector<float>& block) {
  float largest = 0;
  for (const float value : block) {
    if (!std::isfinite(value)) return NAN;
    largest = std::max(largest, std::abs(value));
  }
  return largest;
}

Rounded to_four_bits(const std::vector<float>& block) {
  const float scale = exact_scale(largest_size(block), 7);
  Rounded made{std::bit_cast<std::uint32_t>(scale)};
  for (const float value : block) {
    const long steps = scale > 0 ? std::lrint(value * (1 / scale)) : 0;
    made.codes.push_back(static_cast<std::uint32_t>(steps) % 16);
    made.values.push_back(static_cast<float>(steps) * scale);
  }
  return made;
}

Rounded to_two_bits(const std::vector<float>& block) {
  float threshold = kFirstInt2Threshold * largest_size(block);
  const auto mean_size = [&](bool of_large, float if_none) {
    float sum = 0;
    float count = 0;
    for (const float value : block) {
      if ((std::abs(value) > threshold) != of_large) continue;
      sum += std::abs(value);
      ++count;
    }
    return count > 0 ? sum / count : if_none;
  };
  Rounded made;
  for (int pass = 0; pass < kInt2Passes; ++pass) {
    const float small = mean_size(false, mean_size(true, 0));
    const float large = mean_size(true, small);
    made.head = int2_sizes(small, large, largest_size(block));
    threshold = (small + large) / 2;
  }
  for (const float value : block) {
    const bool is_large = std::abs(value) > threshold;
    made.codes.push_back((std::signbit(value) ? 2 : 0) + (is_large ? 1 : 0));
    const auto size = std::bit_cast<float>((is_large ? made.head >> 16U : made.head) << 16U);
    made.values.push_back(std::copysign(size, value));
  }
  return made;
}

}  // namespace

void pack_change(const PackChange& job) {
  const std::size_t bits = job.packing == Packing::kInt4 ? 4 : 2;
  for (std::size_t first = 0; first < job.count; first += kPackedBlock) {
    std::vector<float> block;
    for (std::size_t i = first; i < std::min(first + kPackedBlock, job.count); ++i)
      block.push_back(job.values[i] - job.base[i]);
    const Rounded rounded = bits == 4 ? to_four_bits(block) : to_two_bits(block);
    std::vector<std::uint32_t> words(kPackedBlock * bits / 32);
    for (std::size_t i = 0; i < block.size(); ++i) {
      words[i % words.size()] |= rounded.codes[i] << (i / words.size() * bits);
      job.base[first + i] += rounded.values[i];
    }
    float* out = job.words + packed_words(job.packing, first);
    *out = std::bit_cast<float>(rounded.head);
    for (const std::uint32_t word : words) *++out = std::bit_cast<float>(word);
  }
}

}  // namespace easgd::kernels::reference
