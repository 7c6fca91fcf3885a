#include "easgd/client/shard_link.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "easgd/base/invariant.h"
#include "easgd/base/text.h"

namespace easgd {

using namespace std::chrono_literals;
using protocol::Operation;
using protocol::Phase;

namespace {

/// A nonce doubles as the time of sending, which gives the round trip.
Instant time_of(std::uint64_t nonce) {
  return Instant(Duration(static_cast<Duration::rep>(nonce)));
}

/// A large ledger comes less often. It has an interval or so for each worker, and should not make a
/// worker's download grow with their number; but a restarted shard 0 needs one from the last
/// second.
Duration time_to_next(const protocol::Ledger& ledger) {
  const std::size_t intervals = ledger.coverage.done.intervals().size();
  return std::max<Duration>(2ms * (intervals + ledger.coverage.lengths.size()),
                            std::min<Duration>(25ms * intervals, 900ms));
}

}  // namespace

TransferResult& TransferResult::operator+=(const TransferResult& other) {
  return *this = {whole && other.whole,
                  served || other.served,
                  std::max(objection, other.objection),
                  dropped || other.dropped,
                  is_unacquainted || other.is_unacquainted,
                  is_late || other.is_late,
                  saw_no_round || other.saw_no_round,
                  timing ? timing : other.timing};
}

ShardLink::ShardLink(LinkOptions options, const Layout& layout, std::size_t shard, std::string name,
                     Instant now)
    : options_(std::move(options)),
      layout_(&layout),
      name_(std::move(name)),
      heartbeat_{.sender = options_.sender,
                 .shape = {layout.shard_size(shard), static_cast<std::uint32_t>(shard),
                           static_cast<std::uint32_t>(layout.shard_count()), options_.trainers,
                           fmt::format("{}model or placement=layout {:016x}",
                                       options_.required_settings, layout.hash()),
                           layout.frozen_size(shard)},
                 .device = options_.device},
      patience_(options_.lease),
      heard_at_(now),
      ticked_at_(now),
      reconnected_at_(now),
      next_heartbeat_(now) {}

void ShardLink::announce(const protocol::ClientState& state, const std::string& reason, Instant now,
                         bool urgent) {
  const protocol::ClientState old = std::exchange(heartbeat_.state, state);
  heartbeat_.reason = reason;
  const bool joined = state.generation != old.generation;
  const bool changed =
      urgent || joined || state.activity != old.activity || state.stopping != old.stopping ||
      state.directive.phase != old.directive.phase || (state.round == 0) != (old.round == 0);
  if (joined) {
    joined_after_ = heartbeat_.nonce;
    last_round_ = 0;
    owes_restore_ = options_.sender.id == protocol::kChiefId;  // Until the shard says.
    trainers_.clear();
    ledger_.reset();
    next_ledger_ = now;
    heartbeat_.recalled = {};
    heartbeat_.holdings = {};
    heartbeat_.trainers.clear();
  }
  const bool has_moved = state.queued != old.queued || state.work.steps != old.work.steps ||
                         state.work.exchanges != old.work.exchanges || old.wanted_steps == 0;
  if (changed) announced_after_ = heartbeat_.nonce;
  if (changed || (starved() && has_moved)) {
    next_heartbeat_ = now;
    interval_ = {};
  }
}

void ShardLink::start(std::size_t channel, const sync::Transfer& transfer) {
  invariant(!busy(channel), "a channel has one transfer at a time");
  if (!is_busy()) longest_gap_ = {};
  const bool is_stale = copied_from_ == 0 || copied_from_ != status_.shard_incarnation;
  channels_[channel] = {sync::Chunker(transfer, *layout_, heartbeat_.shape.shard_index, is_stale),
                        transfer.operation == Operation::kExchange && !is_stale ? copied_from_ : 0};
  last_round_ = std::max(last_round_, transfer.round);
}

void ShardLink::abandon() {
  for (Channel& channel : channels_) channel.giving_up = true;
}

bool ShardLink::is_busy() const {
  return std::ranges::any_of(channels_, [](const Channel& c) { return c.chunker.has_value(); });
}

bool ShardLink::is_seeding() const {
  return status_.wants_weights && std::ranges::any_of(channels_, [](const Channel& c) {
           return c.chunker && c.chunker->transfer().operation == Operation::kSeed;
         });
}

bool ShardLink::is_ending() const { return std::ranges::any_of(channels_, &Channel::is_ending); }

void ShardLink::shorten_timeout(Duration timeout, Instant now) {
  if (timeout >= options_.timeout) return;
  options_.timeout = timeout;
  timed_from_ = now;
}

bool ShardLink::is_from_a_stranger(const protocol::Message& message) const {
  if (const auto* refusal = std::get_if<protocol::Refusal>(&message))
    return was_admitted_ && (refusal->generation == 0 || refusal->generation != status_.generation);
  const auto* status = std::get_if<protocol::Status>(&message);
  const std::uint64_t own_run = heartbeat_.state.directive.run_id;
  return status != nullptr && was_admitted_ &&
         status->shard_incarnation != status_.shard_incarnation && own_run != 0 &&
         status->directive.run_id != 0 && status->directive.run_id != own_run;
}

void ShardLink::receive(protocol::Message message, Instant now) {
  if (is_from_a_stranger(message)) {
    const auto* refusal = std::get_if<protocol::Refusal>(&message);
    stranger_ = "another job's server answers there" +
                (refusal != nullptr ? ": " + printable(refusal->reason) : "");
    down_ = true;
    return;
  }
  stranger_.clear();
  longest_gap_ = std::max(longest_gap_, silence(now));
  heard_at_ = now;
  if (!is_express(message)) heard_in_order_at_ = now;
  down_ = false;
  if (auto* status = std::get_if<protocol::Status>(&message)) {
    on_status(std::move(*status), now);
  } else if (const auto* reply = std::get_if<protocol::Reply>(&message)) {
    on_reply(*reply);
  } else if (const auto* refusal = std::get_if<protocol::Refusal>(&message);
             refusal != nullptr && !failure_) {
    failure_.emplace(fmt::format("{} refused this task: {}", name_, refusal->reason),
                     ExitCode::kBadInput);
  }
}

void ShardLink::on_status(protocol::Status status, Instant now) {
  if (status.nonce > heartbeat_.nonce) return;
  if (!status.is_express && status.nonce > ordered_nonce_) {
    ordered_nonce_ = status.nonce;
    held_ = status.held;
    // Later ones may be waiting still, since this one was sent.
    unanswered_since_ =
        status.nonce < last_ordered_nonce_ ? std::optional(time_of(status.nonce)) : std::nullopt;
  }
  if (status.nonce <= status_.nonce) return;
  // It may have overtaken the last replies to a seed, which must not be given up for that.
  if (status.is_express && !status.wants_weights && is_seeding()) return;
  const bool restarted =
      status_.nonce != 0 && status.shard_incarnation != status_.shard_incarnation;
  if (restarted) {
    owes_restore_ = heartbeat_.state.generation != 0;
    if (status_.generation == heartbeat_.state.generation) recall(status_.total);
    next_ledger_ = now;
    patience_ = options_.lease;
    heartbeat_.trainers = trainers_;
    recalled_after_ = heartbeat_.nonce;
    next_heartbeat_ = now;
  } else if (!status.trainers.empty() && status.credit_bytes > 0) {
    trainers_ = std::move(status.trainers);
    // The rows in a heartbeat are asked back in the same one, so this shows that they have arrived.
    if (status.nonce > recalled_after_) heartbeat_.trainers.clear();
  }

  // The chief gives every shard its state once, whether or not it knew the shard before.
  if (options_.sender.id == protocol::kChiefId && status.nonce > joined_after_)
    owes_restore_ =
        status.wants_restore && restored_ != std::pair(status.shard_incarnation, status.generation);
  if (status.ledger && status.generation == heartbeat_.state.generation) {
    ledger_ = status.ledger;
    next_ledger_ = now + time_to_next(*ledger_);
  }
  was_admitted_ = was_admitted_ || status.credit_bytes > 0;
  status_ = std::move(status);
  round_trip_ = now - time_of(status_.nonce);
  least_round_trip_ = std::min(least_round_trip_, round_trip_);
}

bool ShardLink::is_superseded() const {
  const std::uint64_t joined = heartbeat_.state.generation;
  return joined != 0 && status_.nonce > joined_after_ && status_.generation != 0 &&
         status_.generation != joined;
}

void ShardLink::tick(Instant now, bool lent, LinkEffects& out) {
  watch(now, out);
  const bool informed = status_.nonce > joined_after_;
  for (std::size_t index = 0; index < kChannels; ++index) {
    Channel& channel = channels_[index];
    if (!channel.chunker) continue;
    if (informed && channel.shard_incarnation == 0)
      channel.shard_incarnation = status_.shard_incarnation;
    channel.giving_up = channel.giving_up || failure_ || down_ || (informed && !can_serve(channel));
    if (channel.is_ending() && !(lent && channel.has_lent)) end_transfer(index);
  }
  if (informed) send_requests(out);
  if (now >= next_heartbeat_) send_heartbeat(now, out);
}

void ShardLink::watch(Instant now, LinkEffects& out) {
  if (now - std::exchange(ticked_at_, now) > kSuspension) heard_at_ = heard_in_order_at_ = now;
  if (!failure_ && now - std::max(heard_at_, timed_from_) > options_.timeout) {
    failure_.emplace(fmt::format("{} has not answered for {:.0f} s; check that it is running and "
                                 "can be reached, or raise network.timeout_seconds",
                                 name_, to_seconds(silence(now))),
                     ExitCode::kPeerUnreachable);
  }
  if (!stranger_.empty() && now - reconnected_at_ > 1s) {
    out.reconnect = out.look_up = true;
    reconnected_at_ = now;
  }
  // TCP can take many minutes to notice a peer that vanished.
  const bool is_silent = now - std::max(heard_at_, reconnected_at_) >
                         (down_ ? std::max<Duration>(options_.lease, 4 * round_trip_) : patience_);
  // Nor does an express answer show that the usual connection still works.
  const bool is_stuck = !down_ && now - std::max(heard_in_order_at_, reconnected_at_) >
                                      std::max(patience_, options_.timeout / 4);
  if (!is_silent && !is_stuck) return;
  // A link that is merely very slow must still get a chunk through in the end.
  if (!down_ && is_busy()) patience_ = std::min(2 * patience_, options_.timeout);
  down_ = true;
  out.reconnect = true;
  reconnected_at_ = now;
}

void ShardLink::send_requests(LinkEffects& out) {
  for (Flight& flight : window_) {
    if (flight.channel && !channels_[*flight.channel].giving_up &&
        ordered_nonce_ > flight.sent_after &&
        !std::ranges::binary_search(held_, flight.request.sequence)) {
      post(flight, out);
    }
  }
  for (std::size_t idle = 0; idle < kChannels && window_.size() < protocol::kMaxWindowRequests;) {
    Channel& channel = channels_[next_channel_];
    if (channel.chunker && !channel.giving_up && !channel.chunker->is_exhausted()) {
      protocol::Request request{options_.sender, channel.shard_incarnation,
                                heartbeat_.state.generation, heartbeat_.acked + window_.size()};
      const auto chunk =
          channel.chunker->take(request, status_.chunk_bytes,
                                window_bytes() - std::min(window_bytes(), bytes_in_window_));
      if (!chunk) return;  // It keeps its turn, or small chunks would starve large ones.
      ++channel.unanswered;
      channel.has_lent = channel.has_lent || !request.payload.owner;
      bytes_in_window_ += chunk->credit_bytes;
      window_.push_back({std::move(request), next_channel_, *chunk});
      post(window_.back(), out);
      idle = 0;
    } else {
      ++idle;
    }
    next_channel_ = (next_channel_ + 1) % kChannels;
  }
}

void ShardLink::post(Flight& flight, LinkEffects& out) {
  protocol::Request& request = flight.request;
  flight.sent_after = heartbeat_.nonce;
  request.acked = heartbeat_.acked;
  if (request.operation == Operation::kExchange)
    exchange_bytes_ += (request.payload.size + request.rows.size()) * sizeof(float);
  out.messages.emplace_back(request);
}

void ShardLink::on_reply(const protocol::Reply& reply) {
  const std::uint64_t index = reply.sequence - heartbeat_.acked;
  if (index >= window_.size() || !window_[index].channel) return;
  Flight& flight = window_[index];
  Channel& channel = channels_[*flight.channel];
  if (channel.giving_up) return;
  channel.result.dropped = channel.result.dropped || reply.dropped;
  if (reply.objection != protocol::Objection::kNone) {
    channel.chunker->leave_out(flight.chunk);
    channel.result.objection = std::max(channel.result.objection, reply.objection);
    channel.result.whole = false;
  } else if (!channel.chunker->absorb(flight.chunk, reply)) {
    return;
  }
  if (flight.request.operation == Operation::kExchange)
    exchange_bytes_ += reply.payload.size * sizeof(float);
  channel.result.served = true;
  channel.result.is_late = channel.result.is_late || reply.is_late;
  if (reply.is_late && reply.payload.size == 0) channel.result.saw_no_round = true;
  if (!channel.result.timing) channel.result.timing = reply.timing;
  --channel.unanswered;
  flight = {.chunk = flight.chunk};
  slide_window();
}

void ShardLink::slide_window() {
  for (; !window_.empty() && !window_.front().channel; window_.pop_front(), ++heartbeat_.acked)
    bytes_in_window_ -= window_.front().chunk.credit_bytes;
  invariant(!window_.empty() || bytes_in_window_ == 0, "an empty window holds no credit");
}

void ShardLink::end_transfer(std::size_t index) {
  Channel& channel = channels_[index];
  if (channel.unanswered > 0 || !channel.chunker->is_exhausted()) channel.result.whole = false;
  for (Flight& flight : window_) {
    if (flight.channel != index) continue;
    channel.chunker->leave_out(flight.chunk);
    flight = {.chunk = flight.chunk};
  }
  channel.chunker->leave_out_the_rest();
  slide_window();

  if (channel.result.whole)
    patience_ = std::clamp(2 * longest_gap_, options_.lease, std::max(patience_, options_.lease));
  const sync::Transfer& transfer = channel.chunker->transfer();
  const Operation operation = transfer.operation;
  if (transfer.center_copy != nullptr && transfer.due[sync::kWeights])
    copied_from_ = channel.result.whole ? channel.shard_incarnation : 0;
  if (channel.result.whole && operation != Operation::kRestore && !transfer.takes_frozen &&
      transfer.due[sync::kWeights] && !(operation == Operation::kSeed && channel.result.dropped)) {
    channel.result.is_unacquainted =
        std::exchange(acquainted_with_, channel.shard_incarnation) != channel.shard_incarnation;
  }
  if ((operation == Operation::kSeed || operation == Operation::kLend) && !channel.giving_up) {
    seeded_after_ = heartbeat_.nonce;
    next_heartbeat_ = std::min(next_heartbeat_, heard_at_);
  }
  if (operation == Operation::kRestore && !channel.giving_up) {
    owes_restore_ = false;
    restored_ = {channel.shard_incarnation, heartbeat_.state.generation};
  }
  channel.chunker.reset();
}

bool ShardLink::wants_restore() const {
  return owes_restore_ && !down_ && status_.filled && status_.credit_bytes > 0 &&
         status_.generation == heartbeat_.state.generation;
}

bool ShardLink::can_serve(const Channel& channel) const {
  const sync::Transfer& transfer = channel.chunker->transfer();
  if (transfer.operation == Operation::kRestore && !owes_restore_) return false;
  if (transfer.takes_frozen && status_.has_frozen != (transfer.operation == Operation::kPull))
    return false;
  // An exchange's reply would replace the rows that this client has yet to give back.
  if (transfer.operation == Operation::kExchange && !transfer.tables.empty() && owes_restore_)
    return false;
  return status_.generation == heartbeat_.state.generation &&
         status_.shard_incarnation == channel.shard_incarnation && status_.credit_bytes > 0 &&
         (transfer.operation == Operation::kSeed ? status_.wants_weights : status_.filled);
}

std::size_t ShardLink::window_bytes() const {
  // One more MiB for each millisecond of distance fills 8 Gbit/s. Any more would only wait in
  // queues, and be out of the cache when its turn came.
  const std::size_t mebibytes = 1 + least_round_trip_ / 1ms;
  return std::min<std::size_t>(mebibytes << 20U, status_.credit_bytes);
}

void ShardLink::send_heartbeat(Instant now, LinkEffects& out) {
  const bool first_shard = heartbeat_.shape.shard_index == 0;
  const bool is_chief = options_.sender.id == protocol::kChiefId;
  const bool training = status_.directive.phase == Phase::kTraining &&
                        heartbeat_.state.directive.phase <= Phase::kTraining;
  heartbeat_.wants_trainers = first_shard && is_chief &&
                              (now >= next_trainers_ || !training || !heartbeat_.trainers.empty());
  if (heartbeat_.wants_trainers) next_trainers_ = now + 500ms;
  const bool adds_express = is_backed_up(now);
  unanswered_since_ = unanswered_since_.value_or(now);
  heartbeat_.nonce = std::max<std::uint64_t>(heartbeat_.nonce + 1, now.time_since_epoch().count());
  last_ordered_nonce_ = heartbeat_.nonce;
  heartbeat_.wants_ledger =
      first_shard && options_.sender.follower == 0 && (is_chief || now >= next_ledger_);
  protocol::Heartbeat sent = heartbeat_;
  sent.restored = restored_ == std::pair(status_.shard_incarnation, sent.state.generation)
                      ? status_.shard_incarnation
                      : 0;
  if (first_shard && (is_chief || sent.state.generation == 0))
    sent.advisory_settings = options_.advisory_settings;
  // A shard that was left out of an earlier round must not wait for it.
  if (sent.state.round != 0) sent.state.round = std::max(sent.state.round, last_round_);
  if (adds_express) {
    out.messages.emplace_back(sent);
    sent.nonce = ++heartbeat_.nonce;
    sent.is_express = true;
  }
  out.messages.emplace_back(std::move(sent));

  const bool waiting =
      !confirmed() || starved() || !training || !status_.filled || down_ || is_chief;
  const Duration regular =
      std::min<Duration>(first_shard ? options_.report_interval : 1s, options_.lease / 4);
  const Duration eager = is_chief ? 50ms : std::max<Duration>(100ms, 5ms * options_.trainers);
  interval_ =
      std::clamp<Duration>(2 * interval_, 2ms, waiting ? std::min(eager, regular) : regular);
  next_heartbeat_ = now + interval_;
}

bool ShardLink::is_backed_up(Instant now) const {
  constexpr Duration kLongestQueue = 200ms;
  return !down_ && !window_.empty() &&
         now - unanswered_since_.value_or(now) > least_round_trip_ + kLongestQueue;
}

bool ShardLink::starved() const {
  const protocol::ClientState& state = heartbeat_.state;
  return heartbeat_.shape.shard_index == 0 && state.wanted_steps > 0 &&
         state.queued < state.directive.samples_a_step;
}

}  // namespace easgd
