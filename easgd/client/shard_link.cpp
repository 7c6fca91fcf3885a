#include "easgd/client/shard_link.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "kernels/cpu/flat.h"

namespace easgd {
namespace {

using namespace std::chrono_literals;
using protocol::Operation;
using protocol::Payload;
using protocol::Phase;

/// Calls visit(position in the variable, position in the chunk, length) for each contiguous run.
template <class Visit>
void each_run(const Piece& piece, std::size_t first, std::size_t count, const Visit& visit) {
  for (std::size_t done = 0; done < count;) {
    const std::size_t at = first + done;
    const std::size_t length = std::min(count - done, piece.run_length - at % piece.run_length);
    visit(piece.position(at), done, length);
    done += length;
  }
}

}  // namespace

ShardLink::ShardLink(LinkOptions options, const Layout& layout, std::size_t shard, std::string name,
                     Instant now)
    : options_(std::move(options)),
      layout_(&layout),
      name_(std::move(name)),
      heartbeat_{.sender = options_.sender,
                 .shape = {layout.hash() ^ options_.settings_hash, layout.shard_size(shard),
                           static_cast<std::uint32_t>(shard),
                           static_cast<std::uint32_t>(layout.shard_count()), options_.trainers},
                 .device = options_.device},
      heard_at_(now),
      next_heartbeat_(now),
      reconnected_at_(now) {}

void ShardLink::announce(const protocol::Presence& presence, const std::string& reason,
                         Instant now) {
  const protocol::Presence old = std::exchange(heartbeat_.presence, presence);
  heartbeat_.reason = reason;
  const bool joined = presence.generation != old.generation;
  const bool changed =
      joined || presence.activity != old.activity || presence.orders.phase != old.orders.phase;
  if (joined) joined_after_ = heartbeat_.nonce;
  if (changed) announced_after_ = heartbeat_.nonce;
  if (changed || (starved() && (presence.work.steps != old.work.steps || old.wanted_steps == 0))) {
    next_heartbeat_ = now;
    interval_ = {};
  }
}

void ShardLink::start(const Transfer& transfer) {
  if (failure_) return;
  transfer_ = transfer;
  next_ = {};
}

void ShardLink::shorten_timeout(Duration timeout) {
  options_.timeout = std::min(options_.timeout, timeout);
}

void ShardLink::receive(protocol::Message message, Instant now) {
  heard_at_ = now;
  if (auto* status = std::get_if<protocol::Status>(&message)) {
    on_status(std::move(*status), now);
  } else if (const auto* reply = std::get_if<protocol::Reply>(&message)) {
    on_reply(*reply);
  } else if (const auto* refusal = std::get_if<protocol::Refusal>(&message)) {
    fail(fmt::format("{} refused this task: {}", name_, refusal->reason), ExitCode::kBadInput);
  }
}

void ShardLink::on_status(protocol::Status status, Instant now) {
  if (status.nonce <= status_.nonce || status.nonce > heartbeat_.nonce) return;
  status_ = std::move(status);
  round_trip_ = now - Instant(Duration(static_cast<Duration::rep>(status_.nonce)));
  least_round_trip_ = std::min(least_round_trip_, round_trip_);

  const std::uint64_t generation = heartbeat_.presence.generation;
  if (generation == 0 || status_.nonce <= joined_after_) return;
  if (epoch_ == 0) epoch_ = status_.epoch;
  if (status_.generation != generation || status_.epoch != epoch_) {
    fail(fmt::format("{} has lost this job's center, because it or the chief was restarted; start "
                     "the job again to resume from the last checkpoint",
                     name_),
         ExitCode::kPeerUnreachable);
  }
}

void ShardLink::on_reply(const protocol::Reply& reply) {
  const std::uint64_t index = reply.sequence - heartbeat_.acked;
  if (!transfer_ || index >= window_.size() || window_[index].answered) return;
  Chunk& chunk = window_[index];
  if (reply.payload.size != (transfer_->operation == Operation::kSeed ? 0 : chunk.count)) return;

  const Piece& piece = layout_->pieces(heartbeat_.shape.shard_index)[chunk.piece];
  float* variable = transfer_->variables[piece.variable];
  each_run(piece, chunk.first, reply.payload.size, [&](auto at, auto from, auto length) {
    if (transfer_->subtract) {
      kernels::cpu::subtract(variable + at, reply.payload.data + from, length);
    } else {
      std::memcpy(variable + at, reply.payload.data + from, length * sizeof(float));
    }
  });
  if (transfer_->operation == Operation::kExchange) wire_bytes_ += chunk.count * sizeof(float);
  chunk.answered = true;
  for (; !window_.empty() && window_.front().answered; window_.pop_front()) {
    window_bytes_ -= window_.front().count * sizeof(float);
    ++heartbeat_.acked;
  }
}

void ShardLink::fail(const std::string& message, ExitCode code) {
  if (!failure_) failure_.emplace(message, code);
  transfer_.reset();
}

void ShardLink::tick(Instant now, LinkEffects& out) {
  if (now - next_heartbeat_ > kSuspension) heard_at_ = now;
  if (!failure_ && silence(now) > options_.timeout) {
    fail(fmt::format("{} has not answered for {:.0f} s; check that easgd-ps is running there and "
                     "can be reached, or raise network.timeout_seconds",
                     name_, to_seconds(silence(now))),
         ExitCode::kPeerUnreachable);
  }
  // TCP can take many minutes to notice a peer that vanished. The patience doubles, so that a link
  // which is merely very slow still gets a chunk through.
  if (status_.nonce != 0 && now - std::max(heard_at_, reconnected_at_) > reconnect_after_) {
    out.reconnect = true;
    reconnected_at_ = now;
    reconnect_after_ *= 2;
  }
  if (transfer_ && epoch_ != 0) send_requests(out);
  if (now >= next_heartbeat_) send_heartbeat(now, out);
}

std::size_t ShardLink::window_limit_bytes() const {
  // Two more chunks for each millisecond of distance fill 8 Gbit/s. Any more would only wait in
  // queues, and be out of the cache when their turn came.
  const std::size_t chunks = 2 * (1 + least_round_trip_ / 1ms);
  return std::min<std::size_t>(chunks * options_.chunk_bytes, status_.credit_bytes);
}

void ShardLink::send_requests(LinkEffects& out) {
  for (std::size_t index = 0; index < window_.size(); ++index) {
    if (!window_[index].answered && status_.nonce > window_[index].sent_after) {
      out.messages.emplace_back(request(index));
    }
  }
  const auto& pieces = layout_->pieces(heartbeat_.shape.shard_index);
  const std::size_t most =
      std::min({options_.chunk_bytes, status_.credit_bytes / 2, protocol::kMaxChunkBytes}) /
      sizeof(float);
  while (next_.piece < pieces.size() && window_.size() < protocol::kMaxWindowRequests && most > 0) {
    next_.count = std::min(most, pieces[next_.piece].size() - next_.first);
    if (window_bytes_ + next_.count * sizeof(float) > window_limit_bytes()) break;
    window_bytes_ += next_.count * sizeof(float);
    window_.push_back(next_);
    out.messages.emplace_back(request(window_.size() - 1));
    next_.offset += next_.count;
    next_.first += next_.count;
    if (next_.first == pieces[next_.piece].size()) next_ = {next_.piece + 1, 0, next_.offset};
  }
  if (next_.piece == pieces.size() && window_.empty()) transfer_.reset();
}

protocol::Request ShardLink::request(std::size_t index) {
  Chunk& chunk = window_[index];
  chunk.sent_after = heartbeat_.nonce;
  protocol::Request made{.sender = options_.sender,
                         .epoch = epoch_,
                         .generation = heartbeat_.presence.generation,
                         .sequence = heartbeat_.acked + index,
                         .acked = heartbeat_.acked,
                         .operation = transfer_->operation,
                         .offset = chunk.offset,
                         .count = static_cast<std::uint32_t>(chunk.count),
                         .moving_rate = transfer_->moving_rate};
  if (made.operation == Operation::kPull) return made;
  if (made.operation == Operation::kExchange) wire_bytes_ += chunk.count * sizeof(float);

  // The reply overwrites these values while a repeat may still be on its way. That is harmless,
  // because a shard never looks at the payload of a request that it has answered.
  const Piece& piece = layout_->pieces(heartbeat_.shape.shard_index)[chunk.piece];
  float* variable = transfer_->variables[piece.variable];
  if (piece.runs == 1) {
    made.payload = {nullptr, variable + piece.position(chunk.first), chunk.count};
    return made;
  }
  made.payload = Payload::allocate(chunk.count);
  each_run(piece, chunk.first, chunk.count, [&](auto at, auto to, auto length) {
    std::memcpy(made.payload.data + to, variable + at, length * sizeof(float));
  });
  return made;
}

void ShardLink::send_heartbeat(Instant now, LinkEffects& out) {
  // The nonce doubles as the time of sending, which gives the round trip.
  heartbeat_.nonce = std::max<std::uint64_t>(heartbeat_.nonce + 1, now.time_since_epoch().count());
  out.messages.emplace_back(heartbeat_);

  const bool first_shard = heartbeat_.shape.shard_index == 0;
  const bool waiting = !confirmed() || starved() || status_.state.phase != Phase::kTraining ||
                       (first_shard && options_.sender.rank == protocol::kChiefRank);
  const Duration longest = waiting ? 100ms : first_shard ? 250ms : 1000ms;
  interval_ = std::clamp<Duration>(2 * interval_, 2ms, longest);
  next_heartbeat_ = now + interval_;
}

bool ShardLink::starved() const {
  const protocol::Presence& presence = heartbeat_.presence;
  return heartbeat_.shape.shard_index == 0 && presence.wanted_steps > 0 &&
         presence.work.steps >= status_.step_limit;
}

}  // namespace easgd
