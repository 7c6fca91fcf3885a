#pragma once

#include "ps/membership.h"

namespace easgd::ps {

/// The end of a shard's center, where frozen weights lie. Clients have their own, so it stays empty
/// until one whose own differ needs the job's. Another then lends them.
class FrozenPart {
 public:
  explicit FrozenPart(Interval place = {}) : place_(place) {}

  bool has_place(std::uint64_t offset) const { return offset >= place_.begin; }
  bool is_whole() const { return lent_.first_gap(place_).size() == 0; }
  /// It may only be lent to, and pulled once it is whole.
  bool allows(const protocol::Request& request) const;
  void note(const protocol::Request& lent) { lent_.add({lent.offset, lent.offset + lent.count}); }
  /// Who should lend the weights with this hash, if anyone needs them. The chief stalls no steps.
  const ClientSession* lender(const ClientSession& chief, const Membership& membership,
                              std::uint64_t hash, Instant now) const;

 private:
  Interval place_;
  IntervalSet lent_;
};

}  // namespace easgd::ps
