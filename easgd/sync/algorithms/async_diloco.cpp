// DiLoCo in rounds that the clock closes. With w a worker's share of the samples, and k its copy of
// the center:
//
//     g = the sum of w * (k - x);  m = outer_momentum * m + g
//     c -= outer_learning_rate * (g + outer_momentum * m);  x = c
//
// That is linear in g, so a late change is added as if its round had had it.

#include <algorithm>
#include <cmath>

#include "easgd/sync/algorithm.h"
#include "kernels/cpu/flat.h"

namespace easgd::sync {
namespace {

enum AsyncDilocoOption { kAsyncRate, kAsyncMomentum };

void take_clocked_step(const CenterChunk& chunk) {
  const float rate = chunk.method.options[kAsyncRate];
  const float momentum = chunk.method.options[kAsyncMomentum];
  const protocol::Payload change = protocol::Payload::allocate(chunk.count);  // Which is -g.
  std::fill_n(change.data, chunk.count, 0.0F);
  for (const Contribution& each : chunk.contributions) each.add_share_to(change.data);
  const kernels::cpu::NesterovMove move =
      chunk.is_late ? kernels::cpu::NesterovMove{1, rate * (1 + momentum), 0}
                    : kernels::cpu::NesterovMove{momentum, rate, -rate * momentum};
  kernels::cpu::move_center(move, chunk.center, chunk.slots[0], change.data, chunk.count);
}

/// Momentum makes the center move 1 / (1 - momentum) times as far as the mean of the workers, which
/// more workers make less noisy. That also magnifies what noise is left, so it fades at the end.
double automatic_momentum(const RunState& run) {
  constexpr double kMostGain = 3.5;
  constexpr double kMostGainWithoutEnd = 2;
  constexpr double kFadingShare = 0.15;
  constexpr double kFewestFadingRounds = 4;
  const bool ends = run.rounds > 0;
  const double gain = std::min(std::pow(run.workers, 0.4), ends ? kMostGain : kMostGainWithoutEnd);
  const double fading = ends ? std::max(kFadingShare, kFewestFadingRounds / run.rounds) : 1;
  return (1 - 1 / gain) * std::min((1 - run.progress) / fading, 1.0);
}

}  // namespace

void add_async_diloco(Algorithms& all) {
  all["async_diloco"] = {
      .options = {{"outer_learning_rate", {1e-6, 10}, 1},
                  {"outer_momentum", {0, 0.9999}, 0.5, automatic_momentum}},
      .has_clocked_rounds = true,
      .for_statistics = "easgd",
      .slots = {"outer_momentum"},
      .state_decay = [](const protocol::Method& m) -> double { return m.options[kAsyncMomentum]; },
      .worker = kFollowMoves,
      .serve = take_clocked_step};
}

}  // namespace easgd::sync
