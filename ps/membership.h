#pragma once

#include <deque>
#include <vector>

#include "ps/client_session.h"

namespace easgd::ps {

/// The trainers of one generation.
class Membership {
 public:
  struct Tally {
    protocol::Work work;
    protocol::Work inherited;
    double longest_seconds = 0;
    std::uint32_t heard = 0;  ///< At any time.
    std::uint32_t stepped = 0;
    std::uint32_t present = 0;
    std::uint32_t followers = 0;  ///< Of those.
    std::uint32_t working = 0;
    std::uint32_t settled = 0;
    std::uint32_t broken = 0;  ///< Diverged or failed.
    std::uint32_t ready = 0;   ///< Those that have asked for steps, or will take none.
    bool any_stopping = false;
    std::uint64_t latest_round = 0;
    std::uint64_t wanted_steps = 0;
    double first_loss = 0;
  };

  /// With 0 `trainers`, it grows as they come.
  Membership(std::uint32_t trainers, Duration lease)
      : open_(trainers == 0), lease_(lease), sessions_(trainers, ClientSession(lease)) {}

  /// Null for a rank that the job cannot have.
  ClientSession* session(std::uint32_t rank);
  bool is_open() const { return open_; }
  std::deque<ClientSession>& sessions() { return sessions_; }
  const std::deque<ClientSession>& sessions() const { return sessions_; }
  /// Those that the cluster lists, and were never heard from.
  std::uint32_t absent(const Tally& tally) const {
    return open_ ? 0 : static_cast<std::uint32_t>(sessions_.size()) - tally.heard;
  }
  /// The first rank that has yet to ask for steps; 0 if there is none.
  std::uint32_t first_unready() const;
  Tally tally(Instant now) const;
  std::vector<protocol::TrainerRecord> trainers(Instant now) const;

 private:
  bool open_;
  Duration lease_;
  std::deque<ClientSession> sessions_;
};

}  // namespace easgd::ps
