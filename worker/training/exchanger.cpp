#include "worker/training/exchanger.h"

namespace easgd::worker {

using protocol::Operation;

Exchanger::Exchanger(Replica& replica, ElasticClient& client, const Layout& layout,
                     const ExchangeSchedule& schedule)
    : replica_(&replica),
      client_(&client),
      schedule_(schedule),
      weights_(layout.pointers(replica.weights().data())),
      staging_(layout.pointers(replica.staging().data())) {}

void Exchanger::adopt_center() {
  client_->run({Operation::kPull, weights_});
  replica_->store_weights();
}

void Exchanger::step(Batches& batches) {
  const bool due = (++steps_ + schedule_.stagger) % schedule_.period == 0;
  replica_->compute_gradients(batches);
  advance(due);
  const kernels::ElasticPass elastic{.apply = stage_ == Stage::kReadyToApply,
                                     .snapshot = due && schedule_.overlap};
  replica_->update(elastic);
  if (elastic.apply) stage_ = Stage::kIdle;
  if (elastic.snapshot) {
    stage_ = Stage::kFetching;
    traded_at_ = steps_;
    advance(false);
  } else if (due) {
    const Instant start = Clock::now();
    trade_in_place();
    stall_ += Clock::now() - start;
  }
}

void Exchanger::advance(bool wait) {
  if (stage_ == Stage::kFetching && replica_->snapshot_arrived(wait)) {
    client_->start({Operation::kExchange, staging_, schedule_.moving_rate});
    stage_ = Stage::kTrading;
  }
  if (stage_ != Stage::kTrading) return;
  if (client_->view().busy) {
    if (!wait) return;
    const Instant start = Clock::now();
    client_->finish();
    stall_ += Clock::now() - start;
  }
  replica_->store_staging();
  stage_ = Stage::kReadyToApply;
  ++exchanges_;
}

void Exchanger::trade_in_place() {
  replica_->fetch_weights();
  client_->run({Operation::kExchange, weights_, schedule_.moving_rate, true});
  replica_->store_weights();
  traded_at_ = steps_;
  ++exchanges_;
}

void Exchanger::settle() {
  advance(true);
  if (stage_ == Stage::kReadyToApply) replica_->apply();
  stage_ = Stage::kIdle;
  if (traded_at_ != steps_) trade_in_place();
}

}  // namespace easgd::worker
