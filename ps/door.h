#pragma once

#include <map>
#include <optional>
#include <string>

#include "ps/membership.h"

namespace easgd::ps {

/// Gives a rank, and the launcher's invitation, to each guest that joins by address.
class Door {
 public:
  struct Options {
    std::string invitation;  ///< Empty if the job takes no guests.
    std::uint32_t first_rank = 0;
  };

  /// A silent guest's rank is kept for `patience`.
  Door(Options options, Duration patience, Instant now);

  /// Nothing for a new guest until those of an earlier incarnation have had time to knock.
  std::optional<protocol::Message> answer(const protocol::Knock& knock,
                                          const Membership& membership, Instant now);

 private:
  struct Place {
    std::uint64_t guest;
    Instant kept_until;
  };

  Options options_;
  Duration patience_;
  Instant opens_at_;
  std::map<std::uint32_t, Place> places_;  ///< By rank.
};

}  // namespace easgd::ps
