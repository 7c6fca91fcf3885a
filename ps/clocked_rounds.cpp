#include "ps/clocked_rounds.h"

#include <algorithm>
#include <utility>

#include "ps/bootstrap.h"

namespace easgd::ps {
namespace {

/// Of a round's time, and at most half of one fragment's.
constexpr double kGraceShare = 0.15;
/// A trainer that has been silent for so many rounds leaves its share to the others.
constexpr double kRoundsOfSilence = 2.5;
/// For this share of a round after a chunk's has closed, none opens. A chunk that a late worker has
/// up to date would otherwise stay a round ahead of its others, and hold all its replies up.
constexpr double kLateShare = 0.45;

template <class Value>
Value median(std::vector<Value>& values) {
  std::ranges::sort(values);
  const Value lower = values[(values.size() - 1) / 2];
  return lower + (values[values.size() / 2] - lower) / 2;
}

}  // namespace

void ClockedRounds::hear(const protocol::Request& request) {
  if (members_.size() <= request.sender.id) members_.resize(request.sender.id + 1);
  Member& own = members_[request.sender.id];
  if (own.incarnation != request.sender.incarnation) own = {request.sender.incarnation};
  // Otherwise every window of a slow link's chunks would cost the others a grace.
  if (own.pace.exchange != request.pace.exchange) own.is_excused = false;
  own.pace = request.pace;
  own.heard_in_round = rounds_;
  own.has_left = request.is_last;
}

void ClockedRounds::take_roll(const Membership& membership, Instant now) {
  const auto& sessions = membership.sessions();
  members_.resize(sessions.size());
  for (std::size_t rank = 0; rank < sessions.size(); ++rank) {
    const ClientSession& session = sessions[rank];
    Member& member = members_[rank];
    const bool trains = session.is_working(now) && session.state().has_weights;
    if (trains && !session.is_held_by(member.incarnation))
      member = {.incarnation = session.incarnation(), .heard_in_round = rounds_};
    member.is_awaited = trains && !member.is_excused && !member.has_left;
    const double slowness = round_seconds_ > 0 ? member.pace.round_seconds / round_seconds_ : 1;
    member.has_share =
        (trains || member.has_left) &&
        rounds_ - member.heard_in_round <= kRoundsOfSilence * std::max(slowness, 1.0);
  }
  round_seconds_ = round_seconds();
}

bool ClockedRounds::awaits_others(std::uint32_t rank) const {
  return std::ranges::count(members_, true, &Member::is_awaited) >
         (members_[rank].is_awaited ? 1 : 0);
}

float ClockedRounds::round_seconds() const {
  std::vector<float> wishes;
  for (const Member& member : members_) {
    if (member.has_share && member.pace.round_seconds > 0)
      wishes.push_back(member.pace.round_seconds);
  }
  return wishes.empty() ? round_seconds_ : median(wishes);
}

void ClockedRounds::assign_shares(std::span<Pending> group) const {
  double known = 0;
  double counted = 0;
  double unknown = 0;
  for (std::uint32_t rank = 0; rank < members_.size(); ++rank) {
    const auto rank_of = [](const Pending& each) { return each.request.sender.id; };
    if (!members_[rank].has_share && !std::ranges::binary_search(group, rank, {}, rank_of))
      continue;
    known += members_[rank].pace.samples_a_second;
    ++(members_[rank].pace.samples_a_second > 0 ? counted : unknown);
  }
  const double usual = counted > 0 ? known / counted : 1;
  for (Pending& each : group) {
    const double own = members_[each.request.sender.id].pace.samples_a_second;
    each.share = static_cast<float>((own > 0 ? own : usual) / (known + unknown * usual));
  }
}

protocol::RoundTiming ClockedRounds::timing(Instant middle, Instant arrival) const {
  const auto lead = static_cast<float>(to_seconds(middle - arrival));
  return {std::clamp(lead, -round_seconds_, round_seconds_), round_seconds_};
}

void ClockedRounds::add(Pending pending, bool seen_last_move, const Membership& membership,
                        Instant now, const Rounds::Serve& serve) {
  const protocol::Request& request = pending.request;
  hear(request);
  take_roll(membership, now);
  if (closed_.size() >= kMaxChunks) closed_.clear();
  const auto [middle, late_until] = closed_.try_emplace(request.offset, Closed{now}).first->second;
  const Chunk chunk{request.offset, request.count};
  if (request.is_last || !seen_last_move ||
      (now < late_until && !open_.contains(chunk) && awaits_others(request.sender.id))) {
    pending.timing = timing(middle, now);
    assign_shares({&pending, 1});
    serve({&pending, 1}, true);
    if (request.is_last) review(membership, now, serve);
    return;
  }
  const auto [entry, opens] = open_.try_emplace(chunk);
  Round& round = entry->second;
  if (opens) {
    round.grace =
        from_seconds(round_seconds_ * std::min(kGraceShare, 0.5 / request.pace.fragments));
    // A newcomer may be early by a whole round.
    round.closes_at = now + from_seconds(round_seconds_) + round.grace;
  }
  const std::uint32_t rank = request.sender.id;
  round.by_rank[rank] = {std::move(pending), now};
  if (try_to_close(round, membership, now, serve)) open_.erase(entry);
}

void ClockedRounds::review(const Membership& membership, Instant now, const Rounds::Serve& serve) {
  if (!open_.empty()) take_roll(membership, now);
  for (auto each = open_.begin(); each != open_.end();) {
    const bool is_closed = try_to_close(each->second, membership, now, serve);
    each = is_closed ? open_.erase(each) : std::next(each);
  }
}

Instant ClockedRounds::next_deadline() const {
  Instant first = Instant::max();
  for (const auto& entry : open_) first = std::min(first, entry.second.closes_at);
  return first;
}

bool ClockedRounds::try_to_close(Round& round, const Membership& membership, Instant now,
                                 const Rounds::Serve& serve) {
  const auto& sessions = membership.sessions();
  std::erase_if(round.by_rank, [&](const auto& entry) {
    return entry.second.pending.is_given_up(sessions[entry.first]);
  });
  if (round.by_rank.empty()) return true;

  std::vector<Member*> missing;
  bool is_urgent = false;
  for (std::uint32_t rank = 0; rank < members_.size(); ++rank) {
    if (round.by_rank.contains(rank)) {
      is_urgent = is_urgent || sessions[rank].state().stopping;
    } else if (members_[rank].is_awaited) {
      missing.push_back(&members_[rank]);
    }
  }
  if (round.by_rank.size() > missing.size())
    round.closes_at = std::min(round.closes_at, now + round.grace);
  if (!missing.empty() && now < round.closes_at && !is_urgent) return false;

  for (Member* member : missing) {
    member->is_excused = true;
    member->is_awaited = false;
  }
  std::vector<Instant> arrivals;
  for (const auto& entry : round.by_rank) arrivals.push_back(entry.second.at);
  const Instant middle = median(arrivals);
  std::vector<Pending> group;
  for (auto& entry : round.by_rank) {
    entry.second.pending.timing = timing(middle, entry.second.at);
    group.push_back(std::move(entry.second.pending));
  }
  closed_[group.front().request.offset] = {middle, now + from_seconds(kLateShare * round_seconds_)};
  const double seconds = to_seconds(now - std::exchange(counted_at_, now));
  rounds_ += seconds < round_seconds_ ? seconds / round_seconds_ : 1;
  assign_shares(group);
  serve(group, false);
  return true;
}

}  // namespace easgd::ps
