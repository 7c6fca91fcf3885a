#pragma once

#include <map>
#include <string>
#include <vector>

#include "easgd/base/time.h"
#include "ps/reply_log.h"

namespace easgd::ps {

/// The transport's name for a connection.
using Route = std::string;

/// One rank's place at a shard, held by one process at a time.
class ClientSession {
 public:
  enum class Verdict { kAdmitted, kWait, kDuplicate };

  explicit ClientSession(Duration time) : lease_(time) {}

  /// Another process gets the session once its holder has left or fallen silent, or at once if it
  /// is the chief of a later term. It is a duplicate if the holder outlasts a whole lease of its
  /// waiting.
  Verdict admit(const protocol::Heartbeat& heartbeat, const Route& from, Instant now);
  /// Renews the lease if this process is the holder.
  bool renew(std::uint64_t incarnation, const Route& from, Instant now);
  /// If the holder was last heard by this route, it is gone until it is heard by another.
  void close(const Route& route) { is_closed_ = is_closed_ || route == route_; }
  /// Takes time for which the shard was suspended off the holder's silence.
  void excuse(Duration suspension) {
    heard_at_ += suspension;
    challengers_.clear();
  }
  /// What has become of the holder since the last call, if it has gone without a word or come back.
  std::optional<std::string> news(Instant now);
  /// Takes someone's record of this rank, if it shows more work than is known here.
  void recall(const protocol::TrainerRecord& record);

  bool is_held_by(std::uint64_t incarnation) const { return incarnation == incarnation_; }
  std::uint64_t incarnation() const { return incarnation_; }
  bool was_taken() const { return incarnation_ != 0; }
  bool is_present(Instant now) const;
  bool is_working(Instant now) const {
    return is_present(now) && state_.activity == protocol::Activity::kWorking;
  }
  const protocol::ClientState& state() const { return state_; }
  /// All that this rank has done, over its processes.
  const protocol::Work& work() const { return work_; }
  const std::string& device() const { return device_; }
  protocol::TrainerRecord record(std::uint32_t rank, Instant now) const;
  /// The part of `work` that was done before this shard could count it.
  const protocol::Work& inherited() const { return inherited_; }
  std::uint64_t nonce() const { return nonce_; }
  /// Positions that the holder may still step on.
  std::uint64_t queued() const;

  /// Its share of the data, which shard 0 keeps.
  struct Lease {
    IntervalSet held;                              ///< As it last said,
    std::shared_ptr<const protocol::Grant> grant;  ///< and what it has yet to acknowledge.
    std::uint64_t center = 0;
    bool is_last = false;
    bool has_its_share = false;  ///< Of a fixed deal.
  };

  /// Those of one of the holder's processes.
  ReplyLog& replies(std::uint32_t follower) { return replies_[follower]; }
  bool holds(const protocol::Request& request) const;
  std::size_t held_bytes() const;

  Lease lease;
  std::optional<Instant> exchanged_at;
  std::uint64_t last_run_step = 0;  ///< Of its exchanges.

 private:
  void hand_over(std::uint64_t incarnation);
  void take_report(const protocol::Work& work, bool is_first);
  void note_speed(Instant now);

  Duration lease_;
  std::uint64_t incarnation_ = 0;
  std::uint64_t nonce_ = 0;
  Instant heard_at_;
  protocol::ClientState state_;
  protocol::Work work_;
  protocol::Work inherited_;
  std::map<std::uint32_t, ReplyLog> replies_;
  Route route_;
  bool is_closed_ = false;
  bool is_missed_ = false;
  std::string device_;
  /// Their delayed messages must not take the session back, which would reset the reply log.
  std::vector<std::uint64_t> former_holders_;
  std::map<std::uint64_t, Instant> challengers_;  ///< Since when each has waited.

  Instant sampled_at_;
  std::uint64_t sampled_ = 0;
  double samples_per_second_ = 0;
};

}  // namespace easgd::ps
