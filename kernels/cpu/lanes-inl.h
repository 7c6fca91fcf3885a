// Compiled once for each instruction set, hence Highway's toggling include guard.
#if defined(EASGD_KERNELS_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EASGD_KERNELS_CPU_LANES_INL_H
#undef EASGD_KERNELS_CPU_LANES_INL_H
#else
#define EASGD_KERNELS_CPU_LANES_INL_H
#endif

#include <hwy/cache_control.h>
#include <hwy/highway.h>

#include <array>
#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace easgd::kernels::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Calls body(tag, index) on whole vectors of [begin, end), then on the remaining single lanes,
/// so that nothing beyond the end is touched.
template <class Body>
HWY_INLINE void each_vector(std::size_t begin, std::size_t end, Body body) {
  const hn::ScalableTag<float> whole;
  const std::size_t lanes = hn::Lanes(whole);
  std::size_t i = begin;
  for (; i + lanes <= end; i += lanes) body(whole, i);
  for (; i < end; ++i) body(hn::CappedTag<float, 1>(), i);
}

template <class D>
HWY_INLINE auto load_bf16(D d, const float* words, std::size_t i) {
  const auto halves =
      hn::LoadU(hn::Rebind<std::uint16_t, D>(), reinterpret_cast<const std::uint16_t*>(words) + i);
  return hn::BitCast(d, hn::ShiftLeft<16>(hn::PromoteTo(hn::RebindToSigned<D>(), halves)));
}

/// Starts a stream's later values on their way. The processor's own prefetching stops at each page,
/// and starts too late for a kernel that pauses between blocks. Beyond the end it does no harm.
HWY_INLINE void fetch_ahead(const float* now) {
  constexpr std::uintptr_t kBytesAhead = 3072;
  // NOLINTNEXTLINE(performance-no-int-to-ptr): a pointer may not be moved past its array.
  hwy::Prefetch(reinterpret_cast<const char*>(reinterpret_cast<std::uintptr_t>(now) + kBytesAhead));
}

/// A bit for each of up to 64 values that is not zero.
HWY_INLINE std::uint64_t nonzero_bits(const float* values, std::size_t count) {
  const hn::CappedTag<float, 16> d;
  std::uint64_t all = 0;
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= count; i += hn::Lanes(d)) {
    std::array<std::uint8_t, 8> bytes{};
    hn::StoreMaskBits(d, hn::Not(hn::Eq(hn::LoadU(d, values + i), hn::Zero(d))), bytes.data());
    // Reading more bytes than were written would wait for the store to reach the cache.
    all |= std::uint64_t{bytes[0] | (hn::Lanes(d) > 8 ? unsigned{bytes[1]} << 8U : 0U)} << i;
  }
  for (; i < count; ++i) all |= std::uint64_t{values[i] != 0} << i;
  return all;
}

HWY_INLINE std::size_t count_nonzero(const float* values, std::size_t count) {
  each_vector(0, count, [&](auto d, std::size_t i) HWY_ATTR {
    count -= hn::CountTrue(d, hn::Eq(hn::LoadU(d, values + i), hn::Zero(d)));
  });
  return count;
}

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
