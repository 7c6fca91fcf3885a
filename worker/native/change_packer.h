#pragma once

#include "easgd/sync/transfer.h"
#include "kernels/buffer.h"

namespace easgd::worker {

/// Rounds a replica's changes on its device, as `sync::PackedChanges` describes, so that only their
/// words come to the host. All but `download` go on the compute stream.
class ChangePacker {
 public:
  /// The device and the layout must outlive it. `staging` is an arena on the device.
  ChangePacker(kernels::Device& device, const sync::PackedChanges& layout, float* staging,
               std::size_t arena_size)
      : device_(device),
        layout_(layout),
        staging_(staging),
        base_(device, arena_size),
        words_(device, layout.words) {}

  const float* host_words() const { return words_.host().data(); }
  /// For an arena on the device that is the center, or a snapshot that the host will round.
  void rebase(const float* arena, sync::Fragment fragment = {});
  void pack(sync::Fragment fragment);
  void download(kernels::Stream stream, sync::Fragment fragment) const;
  void subtract_staging(sync::Fragment fragment);

 private:
  std::span<const sync::PackedChanges::Run> runs_in(sync::Fragment fragment) const;

  kernels::Device& device_;
  const sync::PackedChanges& layout_;
  float* staging_;
  kernels::Buffer<float> base_;
  kernels::Mirror<float> words_;
};

}  // namespace easgd::worker
