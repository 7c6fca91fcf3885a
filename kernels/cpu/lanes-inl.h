// Compiled once for each instruction set, hence Highway's toggling include guard.
#if defined(EASGD_KERNELS_CPU_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef EASGD_KERNELS_CPU_LANES_INL_H
#undef EASGD_KERNELS_CPU_LANES_INL_H
#else
#define EASGD_KERNELS_CPU_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>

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

}  // namespace easgd::kernels::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
