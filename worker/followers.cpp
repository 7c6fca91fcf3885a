#include "worker/followers.h"

#include <algorithm>
#include <csignal>
#include <utility>

#include "easgd/base/signals.h"

namespace easgd::worker {

using namespace std::chrono_literals;

void Followers::amend(Turn& turn) {
  std::array<TransferState, kChannels>& own = turn.view.transfers;
  bool awaits = false;
  for (std::size_t channel = 0; channel < kChannels; ++channel)
    awaits = awaits || (all_.transfers[channel].busy && !own[channel].busy);
  if (awaits) {
    all_ = {};
    for (const FollowerReport& each : channel_.poll()) {
      for (std::size_t channel = 0; channel < kChannels; ++channel) {
        TransferState theirs = each.transfers[channel];
        theirs.ended_at = turn.now - (each.now - theirs.ended_at);
        all_.transfers[channel] += theirs;
      }
      all_.wire_bytes += each.wire_bytes;
      all_.exchange_bytes += each.exchange_bytes;
      if (each.is_stopping && !stop_requested()) std::raise(SIGTERM);
    }
    turn.wake_at(turn.now + 1ms);
  }
  for (std::size_t channel = 0; channel < kChannels; ++channel)
    own[channel] += all_.transfers[channel];
  turn.view.wire_bytes += all_.wire_bytes;
  turn.view.exchange_bytes += all_.exchange_bytes;
}

void Followers::pass_on(const Turn& turn, const protocol::ClientState& state) {
  for (std::size_t channel = 0; channel < kChannels; ++channel) {
    const auto& transfer = turn.effects.transfers[channel];
    if (!transfer) continue;
    channel_.send({channel, *transfer,
                   transfer->arena == arenas_.staging.data()   ? Order::Arena::kStaging
                   : transfer->arena == arenas_.weights.data() ? Order::Arena::kWeights
                                                               : Order::Arena::kSpare,
                   state});
    all_.transfers[channel].busy = true;
  }
}

Follower::Follower(const Training& training, const protocol::Sender& sender, Share share,
                   const Replica::Arenas& arenas)
    : training_(training),
      share_(std::move(share)),
      arenas_(arenas),
      client_(training.connect(sender)) {}

void Follower::obey(Order order, float* spare) {
  sync::Transfer& transfer = order.transfer;
  transfer.arena = order.arena == Order::Arena::kStaging   ? arenas_.staging.data()
                   : order.arena == Order::Arena::kWeights ? arenas_.weights.data()
                                                           : spare;
  if (transfer.center_copy != nullptr) transfer.center_copy = arenas_.center_copy.data();
  transfer.groups = &training_.groups();
  transfer.share = share_;
  const protocol::ClientState state{.generation = order.state.generation,
                                    .directive = order.state.directive};
  // The leader has acted on news of the shards that this process may lack.
  if (transfer.operation != protocol::Operation::kExchange || !client_->view().whole) {
    client_->announce(state);
    const bool needs_all = transfer.operation == protocol::Operation::kPull;
    client_->await(1s, [&](const CenterView& view) {
      return view.confirmed && (view.admitted || !needs_all);
    });
  }
  client_->take_turn([&](Turn& turn) {
    turn.announce(state, false);
    turn.start(order.channel, transfer);
    return true;
  });
}

FollowerReport Follower::report() {
  const CenterView view = client_->view();
  return {view.transfers, Clock::now(), view.wire_bytes, view.exchange_bytes, stop_requested()};
}

}  // namespace easgd::worker
