#include <cmath>

#include "kernels/cuda/launch.cuh"
#include "kernels/cuda/operations.h"

namespace easgd::kernels::cuda {
namespace on_gpu {

/// A warp packs a block. Lane j has its values j, j + 32 and so on.
constexpr unsigned kOfALane = kPackedBlock / kWarp;
using Changes = Pack<kOfALane>;

/// In the whole block. NaN if any change is not finite.
__device__ inline float largest_size(const Changes& changes) {
  float largest = 0;
  float zeros = 0;
  for (const float change : changes.at) {
    largest = fmaxf(largest, fabsf(change));
    zeros += change * 0;
  }
  for (int distance = kWarp / 2; distance > 0; distance /= 2)
    largest = fmaxf(largest, __shfl_xor_sync(~0U, largest, distance));
  return largest + warp_sum(zeros);
}

/// Each of these rounds the changes in place.
__device__ inline void pack_int4(Changes& changes, unsigned lane, unsigned* words) {
  const float scale = exact_scale(largest_size(changes), 7);
  const float inverse = scale > 0 ? 1 / scale : 0;
  unsigned codes = 0;
  for (unsigned k = 0; k < kOfALane; ++k) {
    const float steps = inverse > 0 ? rintf(changes.at[k] * inverse) : 0;
    codes |= (static_cast<unsigned>(static_cast<int>(steps)) & 15U) << 4 * k;
    changes.at[k] = steps * scale;
  }
  if (lane == 0) words[0] = __float_as_uint(scale);
  words[1 + lane] = codes;
}

__device__ inline void pack_int2(Changes& changes, unsigned lane, float count, unsigned* words) {
  const float largest = largest_size(changes);
  float threshold = kFirstInt2Threshold * largest;
  float small = 0;
  float large = 0;
  for (int pass = 0; pass < kInt2Passes; ++pass) {
    float below = 0;
    float above = 0;
    float larger = 0;
    for (const float change : changes.at) {
      (fabsf(change) > threshold ? above : below) += fabsf(change);
      larger += fabsf(change) > threshold ? 1 : 0;
    }
    larger = warp_sum(larger);
    below = warp_sum(below);
    large = warp_sum(above) / fmaxf(larger, 1);
    small = larger < count ? below / (count - larger) : large;
    if (larger == 0) large = small;
    threshold = (small + large) / 2;
  }
  const unsigned sizes = int2_sizes(small, large, largest);
  unsigned codes = 0;
  for (unsigned k = 0; k < kOfALane; ++k) {
    const unsigned sign = __float_as_uint(changes.at[k]) >> 31U;
    const bool is_large = fabsf(changes.at[k]) > threshold;
    codes |= (2 * sign + (is_large ? 1 : 0)) << (4 * k + lane / 16 * 2);
    changes.at[k] = __uint_as_float((is_large ? sizes & 0xffff0000U : sizes << 16U) | sign << 31U);
  }
  codes |= __shfl_xor_sync(~0U, codes, 16);
  if (lane == 0) words[0] = sizes;
  if (lane < 16) words[1 + lane] = codes;
}

__global__ void pack_blocks(PackChange job) {
  const std::size_t first = thread_number() / kWarp * kPackedBlock;
  if (first >= job.count) return;
  const unsigned lane = threadIdx.x % kWarp;
  Changes changes{};
  for (std::size_t k = 0, i = first + lane; k < kOfALane; ++k, i += kWarp) {
    if (i < job.count) changes.at[k] = job.values[i] - job.base[i];
  }
  auto* words = reinterpret_cast<unsigned*>(job.words) + packed_words(job.packing, first);
  if (job.packing == Packing::kInt4) {
    pack_int4(changes, lane, words);
  } else {
    pack_int2(changes, lane, fminf(static_cast<float>(job.count - first), kPackedBlock), words);
  }
  for (std::size_t k = 0, i = first + lane; k < kOfALane; ++k, i += kWarp) {
    if (i < job.count) job.base[i] += changes.at[k];
  }
}

}  // namespace on_gpu

void pack_change(cudaStream_t stream, const PackChange& job) {
  launch_each(on_gpu::pack_blocks, stream, (job.count + kPackedBlock - 1) / kPackedBlock * kWarp,
              job);
}

}  // namespace easgd::kernels::cuda
