// Elastic averaging (Zhang, Choromanska and LeCun, 2015):
//
//     d = moving_rate * (x - c);  c += d;  x -= d
//
// `easgd_sync` takes every d of a round from the same c, and `eamsgd` adds momentum to the steps.
// The shard rounds d before it adds it, so the center gains exactly what the worker loses.

#include "easgd/sync/algorithm.h"
#include "kernels/cpu/flat.h"
#include "kernels/cpu/narrow.h"

namespace easgd::sync {
namespace {

void reply_with_pull(const CenterChunk& chunk, Contribution& each, bool moves_center) {
  const float rate = chunk.method.moving_rate;
  if (const auto packing = each.reply_codec().packing()) {
    return kernels::cpu::elastic_pull_packed(*packing, chunk.center, each.words(), rate,
                                             chunk.count, moves_center);
  }
  if (each.reply_codec().is_exact() && moves_center)
    return kernels::cpu::elastic_pull(chunk.center, each.words(), rate, chunk.count);
  kernels::cpu::mix(each.values(), rate, chunk.center, -rate, chunk.count);
  each.reply(each.values());
  if (moves_center) each.add_reply_to(chunk.center);
}

void pull_in_turn(const CenterChunk& chunk) {
  for (Contribution& each : chunk.contributions) reply_with_pull(chunk, each, true);
}

void pull_together(const CenterChunk& chunk) {
  for (Contribution& each : chunk.contributions) reply_with_pull(chunk, each, false);
  for (Contribution& each : chunk.contributions) each.add_reply_to(chunk.center);
}

/// Rho needs the center as the exchange found it, which is x - d / moving_rate.
void receive_pull(const LocalRun& run, const Codec& codec, const float* reply,
                  const protocol::Method& method) {
  if (run.center_copy != nullptr) std::copy_n(run.values, run.count, run.center_copy);
  codec.decode(reply, run.values, run.count, 0);
  if (run.center_copy != nullptr)
    kernels::cpu::mix(run.center_copy, 1, run.values, -1 / method.moving_rate, run.count);
}

}  // namespace

void add_easgd(Algorithms& all) {
  const Algorithm plain{
      .is_elastic = true,
      .stability_bound = [](double eta, double /*workers*/) { return (4 - 2 * eta) / (4 - eta); },
      .worker = {.receive = receive_pull, .leave_out = kSubtractReply.leave_out},
      .serve = pull_in_turn};
  all["easgd"] = plain;

  Algorithm& together = all["easgd_sync"] = plain;
  together.is_synchronous = true;
  together.stability_bound = [](double eta, double workers) {
    return 2 * (2 - eta) / (2 + workers * (2 - eta));
  };
  together.serve = pull_together;

  Algorithm& with_momentum = all["eamsgd"] = plain;
  with_momentum.options = {{"momentum", Range::fraction(), 0.9}};
  with_momentum.step_momentum = "momentum";
}

}  // namespace easgd::sync
