#include "easgd/sync/algorithm.h"

#include "kernels/cpu/flat.h"

namespace easgd::sync {

using kernels::cpu::mix;

#define EASGD_ALGORITHM_FILE(name) void add_##name(Algorithms& all);
#include "algorithm_files.inc"
#undef EASGD_ALGORITHM_FILE

// Never destroyed, since a server's thread may outlive `main`.
Algorithms& algorithms() {
  static Algorithms* const registry = [] {
    auto* all = new Algorithms;
#define EASGD_ALGORITHM_FILE(name) add_##name(*all);
#include "algorithm_files.inc"
#undef EASGD_ALGORITHM_FILE
    return all;
  }();
  return *registry;
}

constinit const WorkerHalf kSubtractReply{
    .receive =
        [](const LocalRun& run, const Codec& codec, const float* reply, const protocol::Method&) {
          if (run.center_copy != nullptr) std::copy_n(run.values, run.count, run.center_copy);
          codec.decode(reply, run.values, run.count, 0);
          if (run.center_copy != nullptr) mix(run.center_copy, 1, run.values, -1, run.count);
        },
    .leave_out = [](const LocalRun& run) { std::fill_n(run.values, run.count, 0.0F); }};

namespace {

void take_center(const LocalRun& run, const Codec& codec, const float* reply,
                 const protocol::Method& /*method*/) {
  codec.decode(reply, run.center_copy, run.count, 0);
  mix(run.values, 1, run.center_copy, -1, run.count);
}

/// Changes that may have arrived, or that a refill has carried, must not be sent again.
void forget_change(const LocalRun& run) {
  std::copy_n(run.values, run.count, run.center_copy);
  std::fill_n(run.values, run.count, 0.0F);
}

}  // namespace

constinit const WorkerHalf kTakeCenter{true, take_center, forget_change};
constinit const WorkerHalf kFollowMoves{true, take_center, forget_change, true};

float* Contribution::values() {
  if (wire_.up->is_exact()) return words_;
  if (decoded_.data == nullptr) {
    decoded_ = protocol::Payload::allocate(count_);
    wire_.up->decode(words_, decoded_.data, count_, 0);
  }
  return decoded_.data;
}

// It sums differences from the center, which float32 does far better than weights.
void serve_outer_step(const CenterChunk& chunk,
                      void (*step)(const CenterChunk& chunk, float* gradient, float* move)) {
  const std::size_t count = chunk.count;
  std::vector<float> scratch(2 * count);
  float* gradient = scratch.data();
  float* move = gradient + count;
  for (Contribution& each : chunk.contributions) {
    if (!each.is_change()) mix(each.values(), 1, chunk.center, -1, count);
    mix(gradient, 1, each.values(), -each.share(), count);
  }
  if (!chunk.is_late) step(chunk, gradient, move);
  mix(chunk.center, 1, move, 1, count);
  for (Contribution& each : chunk.contributions) {
    if (!each.is_change()) mix(each.values(), 1, move, -1, count);
    if (chunk.is_late) each.drop();
    each.reply(each.is_change() ? chunk.center : each.values());
  }
}

}  // namespace easgd::sync
