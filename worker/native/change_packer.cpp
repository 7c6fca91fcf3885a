#include "worker/native/change_packer.h"

#include <algorithm>

namespace easgd::worker {

using PackedRun = sync::PackedChanges::Run;

std::span<const PackedRun> ChangePacker::runs_in(sync::Fragment fragment) const {
  return {std::ranges::lower_bound(layout_.runs, fragment.first, {}, &PackedRun::variable),
          std::ranges::lower_bound(layout_.runs, fragment.end, {}, &PackedRun::variable)};
}

void ChangePacker::rebase(const float* arena, sync::Fragment fragment) {
  for (const PackedRun& run : runs_in(fragment))
    device_.copy(base_.data() + run.begin, arena + run.begin, run.count * sizeof(float),
                 kernels::Stream::kCompute);
}

void ChangePacker::pack(sync::Fragment fragment) {
  for (const PackedRun& run : runs_in(fragment))
    device_.pack_change({layout_.packing, run.count, staging_ + run.begin, base_.data() + run.begin,
                         words_.device() + run.first_word});
}

void ChangePacker::download(kernels::Stream stream, sync::Fragment fragment) const {
  const std::span<const PackedRun> runs = runs_in(fragment);
  if (runs.empty()) return;
  words_.download(stream, runs.front().first_word,
                  runs.back().first_word + packed_words(layout_.packing, runs.back().count));
}

void ChangePacker::subtract_staging(sync::Fragment fragment) {
  for (const PackedRun& run : runs_in(fragment)) {
    float* base = base_.data() + run.begin;
    device_.update({.count = run.count,
                    .weights = base,
                    .gradients = base,
                    .staging = staging_ + run.begin,
                    .elastic = {.apply = true}});
  }
}

}  // namespace easgd::worker
