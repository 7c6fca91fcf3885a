#pragma once

#include "easgd/client/elastic_client.h"
#include "worker/training/replica.h"

namespace easgd::worker {

struct ExchangeSchedule {
  std::uint64_t period = 1;
  /// Steps by which the first exchange comes early, so that workers do not all trade at once.
  std::uint64_t stagger = 0;
  float moving_rate = 0;
  bool overlap = true;
};

/// Steps a replica, and trades it with the center every period.
///
/// With overlap, a step's pass over the weights also takes the snapshot, the exchange runs in the
/// background, and the first step to find it done subtracts d from the weights as they are then.
/// The period is kept: a step that is due waits for the last exchange, which counts as stall.
class Exchanger {
 public:
  /// The replica and the client must outlive this.
  Exchanger(Replica& replica, ElasticClient& client, const Layout& layout,
            const ExchangeSchedule& schedule);

  /// Makes the replica a copy of the center.
  void adopt_center();
  void step(Batches& batches);
  /// Completes what is under way, and trades once more if steps were taken since.
  void settle();

  std::uint64_t exchanges() const { return exchanges_; }
  Duration stall() const { return stall_; }

 private:
  enum class Stage { kIdle, kFetching, kTrading, kReadyToApply };

  void advance(bool wait);
  void trade_in_place();

  Replica* replica_;
  ElasticClient* client_;
  ExchangeSchedule schedule_;
  std::vector<float*> weights_;
  std::vector<float*> staging_;
  Stage stage_ = Stage::kIdle;
  std::uint64_t steps_ = 0;
  std::uint64_t traded_at_ = 0;
  std::uint64_t exchanges_ = 0;
  Duration stall_{};
};

}  // namespace easgd::worker
