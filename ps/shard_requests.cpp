// The half of a shard that serves tensors.

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <utility>

#include "easgd/base/text.h"
#include "ps/shard.h"

namespace easgd::ps {

using protocol::Objection;
using protocol::Operation;

void Shard::on_request(protocol::Request request, const Route& from, Instant now,
                       ShardEffects& out) {
  if (request.shard_incarnation != options_.shard_incarnation || request.generation != generation_)
    return;
  ClientSession* sender = session(request.sender.id);
  // Only a trainer's first process keeps its lease.
  if (sender == nullptr || !sender->was_taken() ||
      !(request.sender.follower == 0 ? sender->renew(request.sender.incarnation, from, now)
                                     : sender->is_held_by(request.sender.incarnation)))
    return;
  heard_at_ = now;
  ReplyLog& log = sender->replies(request.sender.follower);
  log.acknowledge(request.acked);
  if (log.has_seen(request.sequence)) {
    ++load_.repeats;
    if (auto reply = log.reply_to(request.sequence)) out.messages.emplace_back(from, *reply);
    return;
  }
  const bool exchanges = request.operation == Operation::kExchange;
  const bool allowed = (request.operation == Operation::kSeed || bootstrap_.is_done()) &&
                       (!exchanges || request.sender.is_trainer()) && frozen_.allows(request);
  const std::optional<sync::Wire> wire = center_.wire_of(request);
  if (!allowed || !wire) return;
  const std::size_t bytes = wire->room_words(request.count) * sizeof(float);
  if (!log.admit(request.sequence, bytes, credit_bytes())) return;

  if (exchanges && request.run_step != 0 &&
      std::exchange(sender->last_run_step, request.run_step) != request.run_step)
    periods_ += 1.0 / std::max(trainers_present_, 1U);
  center_.expect_restores(restarted_ &&
                          now < filled_at_ + options_.lease + protocol::kTimeToReconnect);

  Suspect suspect{{std::move(request), from, bytes}, {}, now};
  const protocol::Request& own = suspect.pending.request;
  const bool has_paused = now - sender->exchanged_at.value_or(Instant()) >= protocol::kFreshTime;
  if (own.operation != Operation::kPull && own.operation != Operation::kLend &&
      !wire->up->is_within(own.payload.data, own.count, directive_.weight_limit)) {
    object(suspect.pending, Objection::kUnbound,
           fmt::format("they are not finite, or beyond {:g}", directive_.weight_limit), out);
  } else if (exchanges && has_paused && own.fresh_until < job_step_ &&
             directive_.outlier_ratio > 0) {
    object(suspect.pending, Objection::kStale, "the center has gone far ahead of them", out);
  } else if (exchanges) {
    sender->exchanged_at = now;
    if (membership_.sessions().size() > 1 && directive_.outlier_ratio > 0) {
      suspect.update = {own.sender.id, own.offset, center_.update_size(own),
                        own.steps,     own.round,  own.usual_gap};
      judge_.note(suspect.update);
    }
  }
  if (excess_of(suspect) > 0) {
    suspects_.push_back(std::move(suspect));
  } else {
    pass_on(std::move(suspect.pending), now, out);
  }
  try_suspects(now, out);
  if (!bootstrap_.is_done()) review(now, out);
}

void Shard::object(Pending& pending, Objection objection, const std::string& why,
                   ShardEffects& out) {
  pending.objection = objection;
  ++load_.refusals;
  out.warnings.push_back(fmt::format("refused weights from {}: {}",
                                     session(pending.request.sender.id)->device(), why));
}

double Shard::excess_of(Suspect& suspect) const {
  const double excess =
      suspect.update.number != 0 ? judge_.excess(suspect.update, trainers_working_) : 0;
  if (excess == 0) return 0;
  if (!suspect.center_size) suspect.center_size = center_.size_under(suspect.pending.request);
  return judge_.is_harmful(suspect.update, excess, *suspect.center_size) ? excess : 0;
}

void Shard::try_suspects(Instant now, ShardEffects& out) {
  std::erase_if(suspects_, [&](Suspect& suspect) {
    if (suspect.pending.is_given_up(*session(suspect.pending.request.sender.id))) return true;
    const double excess = excess_of(suspect);
    if (excess > 0 && trainers_working_ > 1 && now - suspect.since < options_.lease / 2 &&
        !judge_.has_heard_others(suspect.update, trainers_working_))
      return false;
    // With nobody to compare it with, it stands.
    if (excess > 0 && std::isfinite(excess) && trainers_present_ > 1 &&
        judge_.refuses(suspect.update, trainers_present_)) {
      object(suspect.pending, Objection::kOutlier,
             "their update is far larger than the other workers'", out);
    }
    pass_on(std::move(suspect.pending), now, out);
    return true;
  });
}

void Shard::pass_on(Pending pending, Instant now, ShardEffects& out) {
  if (pending.objection == Objection::kNone && Center::is_clocked(pending.request)) {
    const bool is_current = center_.has_seen_last_move(pending.request);
    return clocked_rounds_.add(
        std::move(pending), is_current, membership_, now,
        [&](std::span<Pending> group, bool late) { serve_clocked(group, late, out); });
  }
  const auto answer = [&](std::span<Pending> group, bool late) { serve(group, late, out); };
  if (pending.request.operation == Operation::kExchange && pending.request.round > 0)
    return rounds_.add(std::move(pending), membership_, now, answer);
  answer({&pending, 1}, true);
}

void Shard::serve(std::span<Pending> group, bool late, ShardEffects& out) {
  std::vector<protocol::Request*> exchanges;
  bool dropped = false;
  for (Pending& each : group) {
    protocol::Request& request = each.request;
    if (each.objection != Objection::kNone) {
      request.payload = {};
    } else if (request.operation == Operation::kExchange) {
      exchanges.push_back(&request);
    } else if (request.operation == Operation::kPull) {
      const bool adopts = !frozen_.has_place(request.offset) && request.sender.is_trainer() &&
                          !session(request.sender.id)->state().has_weights;
      if (adopts) rounds_.note_adoption(request.sender);
      request.payload = center_.pull(request, adopts && phase() == protocol::Phase::kTraining);
    } else {
      if (request.operation == Operation::kRestore) {
        center_.restore(request);
      } else if (request.operation == Operation::kLend) {
        center_.store(request);
        frozen_.note(request);
      } else if (const auto earlier = bootstrap_.take(request)) {
        center_.seed(request, *earlier);
        rounds_.note_seed(request.base_round);
      } else {
        dropped = true;
      }
      request.payload = {};
    }
  }
  if (!exchanges.empty())
    dropped = !center_.exchange(exchanges, late, periods_, std::max(trainers_present_, 1U));

  for (Pending& each : group) {
    protocol::Request& request = each.request;
    // An exchange's reply is built in the request's own frame.
    send(each,
         {request.sequence, each.objection, std::move(request.payload), dropped,
          center_.next_row_stamp(std::max(request.run_step, job_step_))},
         out);
  }
}

void Shard::serve_clocked(std::span<Pending> group, bool late, ShardEffects& out) {
  std::vector<protocol::Request*> requests;
  std::vector<float> shares;
  for (Pending& each : group) {
    requests.push_back(&each.request);
    shares.push_back(each.share);
  }
  center_.take_changes(requests, shares, late);
  for (const Pending& each : group) {
    protocol::Reply reply{.sequence = each.request.sequence,
                          .timing = each.timing,
                          .is_late = late && !each.request.is_last};
    center_.answer(each.request, reply);
    send(each, std::move(reply), out);
  }
}

void Shard::send(const Pending& pending, protocol::Reply reply, ShardEffects& out) {
  const protocol::Sender& sender = pending.request.sender;
  ++load_.requests;
  load_.bytes += pending.bytes;
  out.messages.emplace_back(pending.route,
                            session(sender.id)->replies(sender.follower).keep(std::move(reply)));
}

void Shard::review(Instant now, ShardEffects& out) {
  try_suspects(now, out);
  rounds_.review(membership_, now,
                 [&](std::span<Pending> group, bool late) { serve(group, late, out); });
  clocked_rounds_.review(membership_, now, [&](std::span<Pending> group, bool late) {
    serve_clocked(group, late, out);
  });
  if (generation_ == 0 || bootstrap_.is_done()) return;
  bootstrap_.review(membership_, now);
  if (!bootstrap_.is_done()) return;
  filled_at_ = now;
  out.notes.push_back(fmt::format("holding {} of the center, from {}",
                                  format_bytes(static_cast<double>(load_.center_bytes)),
                                  bootstrap_.sources()));
}

std::size_t Shard::chunk_bytes() const {
  constexpr std::size_t kAssumedTrainers = 127;
  const std::size_t clients = (membership_.is_open() ? kAssumedTrainers : shape_.trainers) + 1;
  const std::size_t share = options_.buffer_bytes / clients;
  // Two chunks to a credit keep both directions of a link busy. Among many clients the others do
  // that, and halved chunks would cost a third more processor time. An open job may outgrow its
  // guess.
  const bool halves = membership_.is_open() || 2 * share >= 3 * options_.max_chunk_bytes;
  return std::min(halves ? share / 2 : share, options_.max_chunk_bytes);
}

std::size_t Shard::credit_bytes() const {
  return std::clamp(options_.buffer_bytes / (membership_.sessions().size() + followers_ + 1),
                    chunk_bytes(), options_.max_credit_bytes);
}

std::size_t Shard::held_bytes() const {
  std::size_t bytes = chief_.held_bytes();
  for (const ClientSession& each : membership_.sessions()) bytes += each.held_bytes();
  return bytes;
}

}  // namespace easgd::ps
