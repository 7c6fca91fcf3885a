#include "easgd/client/shard_transfer.h"

#include <algorithm>
#include <utility>

#include "kernels/cpu/flat.h"

namespace easgd {

using kernels::cpu::mix;
using protocol::is_trade;
using protocol::Operation;

/// Calls visit(values, center copy or null, position in the chunk, length) for each contiguous run.
template <class Visit>
void ShardTransfer::each_run(const Chunk& chunk, const Visit& visit) const {
  const Piece& piece = (*pieces_)[chunk.piece];
  for (std::size_t done = 0; done < chunk.count;) {
    const std::size_t at = chunk.first + done;
    const std::size_t length =
        std::min(chunk.count - done, piece.run_length - at % piece.run_length);
    const std::size_t position = piece.position(at);
    visit(
        transfer_.variables[piece.variable] + position,
        transfer_.center_copy.empty() ? nullptr : transfer_.center_copy[piece.variable] + position,
        done, length);
    done += length;
  }
}

void ShardTransfer::send(const protocol::Request& header, const protocol::Status& status,
                         std::uint64_t nonce, std::size_t window_bytes,
                         std::vector<protocol::Message>& out) {
  const auto post = [&](std::size_t index) {
    window_[index].sent_after = nonce;
    out.emplace_back(request(header, index));
  };
  for (std::size_t index = 0; index < window_.size(); ++index) {
    const Chunk& chunk = window_[index];
    if (!chunk.answered && status.nonce > chunk.sent_after &&
        !std::binary_search(status.held.begin(), status.held.end(), acked_ + index)) {
      post(index);
    }
  }
  const std::size_t most =
      std::min<std::size_t>(status.chunk_bytes, protocol::kMaxChunkBytes) / sizeof(float);
  while (next_.piece < pieces_->size() && window_.size() < protocol::kMaxWindowRequests &&
         most > 0) {
    const std::size_t size = (*pieces_)[next_.piece].size();
    next_.count = std::min(most, size - next_.first);
    if (window_bytes_ + next_.count * sizeof(float) > window_bytes) break;
    window_bytes_ += next_.count * sizeof(float);
    window_.push_back(next_);
    post(window_.size() - 1);
    next_.offset += next_.count;
    next_.first += next_.count;
    if (next_.first == size) next_ = {next_.piece + 1, 0, next_.offset};
  }
}

protocol::Request ShardTransfer::request(protocol::Request header, std::size_t index) {
  const Chunk& chunk = window_[index];
  header.sequence = acked_ + index;
  header.acked = acked_;
  header.operation = transfer_.operation;
  header.offset = chunk.offset;
  header.count = static_cast<std::uint32_t>(chunk.count);
  header.rate = transfer_.rate;
  header.momentum = transfer_.momentum;
  header.round = transfer_.round;
  if (header.operation == Operation::kPull) return header;
  if (is_trade(header.operation)) wire_bytes_ += chunk.count * sizeof(float);

  protocol::Payload& payload = header.payload;
  const bool pushes = header.operation == Operation::kPush;
  each_run(chunk, [&](float* values, const float* copy, std::size_t at, std::size_t length) {
    if (length == chunk.count && !pushes) {
      // The reply overwrites these values while a repeat may still be on its way. That is harmless,
      // because a shard never looks at the payload of a request that it has answered.
      payload = {nullptr, values, length};
      return;
    }
    if (at == 0) payload = protocol::Payload::allocate(chunk.count);
    std::copy_n(values, length, payload.data + at);
    if (pushes) mix(payload.data + at, 1, copy, -1, length);
  });
  return header;
}

void ShardTransfer::receive(const protocol::Reply& reply) {
  const std::uint64_t index = reply.sequence - acked_;
  if (index >= window_.size() || window_[index].answered) return;
  Chunk& chunk = window_[index];
  if (reply.refused) {
    result_.refused = true;
    leave_out(chunk);
  } else if (transfer_.operation != Operation::kSeed) {
    if (reply.payload.size != chunk.count) return;
    absorb(chunk, reply.payload.data);
    if (is_trade(transfer_.operation)) wire_bytes_ += chunk.count * sizeof(float);
  }
  chunk.answered = result_.served = true;
  for (; !window_.empty() && window_.front().answered; window_.pop_front()) {
    window_bytes_ -= window_.front().count * sizeof(float);
    ++acked_;
  }
}

void ShardTransfer::absorb(const Chunk& chunk, const float* reply) const {
  each_run(chunk, [&](float* values, float* copy, std::size_t at, std::size_t length) {
    const float* answer = reply + at;
    const bool pushes = transfer_.operation == Operation::kPush;
    if (copy != nullptr) std::copy_n(pushes ? answer : values, length, copy);
    if (copy != nullptr && !pushes) mix(copy, 1, answer, -1 / transfer_.rate, length);
    if (pushes || transfer_.subtract) {
      mix(values, 1, answer, -1, length);
    } else {
      std::copy_n(answer, length, values);
    }
  });
}

void ShardTransfer::leave_out(const Chunk& chunk) {
  result_.whole = false;
  if (!is_trade(transfer_.operation) || transfer_.subtract) return;
  each_run(chunk, [&](float* values, float* copy, std::size_t /*at*/, std::size_t length) {
    // Changes that may have arrived, or that a refill has carried, must not be pushed again.
    if (transfer_.operation == Operation::kPush) std::copy_n(values, length, copy);
    std::fill_n(values, length, 0.0F);
  });
}

void ShardTransfer::give_up() {
  for (; !window_.empty(); window_.pop_front(), ++acked_) {
    if (!window_.front().answered) leave_out(window_.front());
  }
  for (; next_.piece < pieces_->size(); next_ = {next_.piece + 1}) {
    next_.count = (*pieces_)[next_.piece].size() - next_.first;
    leave_out(next_);
  }
}

std::uint64_t ShardTransfer::take_wire_bytes() { return std::exchange(wire_bytes_, 0); }

}  // namespace easgd
