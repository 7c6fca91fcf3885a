#include "ps/frozen_part.h"

#include <algorithm>

namespace easgd::ps {

bool FrozenPart::allows(const protocol::Request& request) const {
  const bool lends = request.operation == protocol::Operation::kLend;
  if (!has_place(request.offset)) return !lends;
  return request.rows.empty() && request.slot.empty() &&
         (lends || (request.operation == protocol::Operation::kPull && is_whole()));
}

const ClientSession* FrozenPart::lender(const ClientSession& chief, const Membership& membership,
                                        std::uint64_t hash, Instant now) const {
  if (is_whole()) return nullptr;
  const auto& trainers = membership.sessions();
  const auto lacks = [&](const ClientSession& each) {
    return each.is_present(now) && each.state().lacks_frozen;
  };
  const auto has = [&](const ClientSession& each) {
    return each.is_present(now) && each.state().frozen_hash == hash;
  };
  if (!lacks(chief) && std::ranges::none_of(trainers, lacks)) return nullptr;
  if (has(chief)) return &chief;
  const auto found = std::ranges::find_if(trainers, has);
  return found != trainers.end() ? &*found : nullptr;
}

}  // namespace easgd::ps
