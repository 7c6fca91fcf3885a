#include "easgd/client/shard_transfer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "kernels/cpu/flat.h"
#include "kernels/cpu/narrow.h"

namespace easgd {

using kernels::Wire;
using kernels::cpu::mix;
using protocol::is_trade;
using protocol::Operation;

namespace {

/// A reply cannot start until its whole request is in, so on a slow link a small shard in one chunk
/// would take twice its time. All workers cut a shard alike, as rounds need.
std::size_t longest_chunk(const Transfer& transfer, const Layout& layout, std::size_t shard) {
  constexpr std::size_t kFewestChunks = 8;
  constexpr std::size_t kShortest = 32768;
  if (!is_trade(transfer.operation)) return protocol::kMaxChunkBytes / sizeof(float);
  return std::max(std::bit_ceil(layout.shard_size(shard) / kFewestChunks), kShortest);
}

}  // namespace

ShardTransfer::ShardTransfer(const Transfer& transfer, const Layout& layout, std::size_t shard,
                             std::uint64_t sequence)
    : transfer_(transfer),
      longest_chunk_(longest_chunk(transfer, layout, shard)),
      acked_(sequence) {
  const bool restores = transfer.operation == Operation::kRestore;
  std::size_t offset = 0;
  for (const Piece& piece : layout.pieces(shard)) {
    Part part{&piece, offset, piece.size(), transfer.operation, transfer.rate, transfer.momentum};
    offset += piece.size();
    const Variable& variable = layout.variables()[piece.variable];
    const auto table =
        std::find_if(transfer.tables.begin(), transfer.tables.end(),
                     [&](const TableRows& t) { return t.variable == piece.variable; });
    if (table != transfer.tables.end()) {
      part.table = &*table;
      part.width = variable.shape[1];
      const auto rows_before = [&](std::size_t cell) -> std::size_t {
        return std::lower_bound(table->rows.begin(), table->rows.end(), cell / part.width) -
               table->rows.begin();
      };
      part.first_row = rows_before(piece.begin);
      part.size = (rows_before(piece.begin + piece.size()) - part.first_row) * part.width;
      part.operation = restores ? Operation::kRestore : Operation::kPush;
      part.rate = transfer.row_damping;
    } else if (restores ||
               (variable.options.policy == Policy::kFrozen && is_trade(part.operation))) {
      continue;
    } else if (variable.options.policy == Policy::kAveraged) {
      // Sums and momentum would carry a statistic beyond any replica's, and a variance below zero.
      if (part.operation == Operation::kPush) part.operation = Operation::kExchange;
      if (part.operation == Operation::kAverage) part.rate = 1;
      part.momentum = 0;
    } else if (protocol::is_elastic(part.operation)) {
      part.wire = transfer.wire;
    }
    if (part.size > 0) parts_.push_back(part);
  }
}

/// Calls visit(row's number, its values or null, its known values, position in the chunk).
template <class Visit>
void ShardTransfer::each_row(const Chunk& chunk, const Visit& visit) const {
  const Part& part = parts_[chunk.part];
  const TableRows& table = *part.table;
  for (std::size_t at = 0; at < chunk.count; at += part.width) {
    const std::size_t index = part.first_row + (chunk.first + at) / part.width;
    const std::uint32_t row = table.rows[index];
    visit(row, table.values != nullptr ? table.values + index * part.width : nullptr,
          table.known + row * part.width, at);
  }
}

/// Calls visit(values, center copy or null, position in the chunk, length) for each contiguous run.
template <class Visit>
void ShardTransfer::each_run(const Chunk& chunk, const Visit& visit) const {
  const Piece& piece = *parts_[chunk.part].piece;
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
      std::min(std::min<std::size_t>(status.chunk_bytes, protocol::kMaxChunkBytes) / sizeof(float),
               longest_chunk_);
  while (next_.part < parts_.size() && window_.size() < protocol::kMaxWindowRequests && most > 0) {
    const Part& part = parts_[next_.part];
    const std::size_t most_rows =
        std::clamp<std::size_t>(most / part.width, 1, protocol::kMaxRequestRows);
    next_.count =
        std::min(part.table != nullptr ? most_rows * part.width : most, part.size - next_.first);
    if (window_bytes_ + request_bytes(next_) > window_bytes) break;
    window_bytes_ += request_bytes(next_);
    window_.push_back(next_);
    post(window_.size() - 1);
    next_.first += next_.count;
    if (next_.first == part.size) next_ = {next_.part + 1};
  }
}

std::size_t ShardTransfer::request_bytes(const Chunk& chunk) const {
  return kernels::request_words(parts_[chunk.part].wire, chunk.count) * sizeof(float);
}

protocol::Request ShardTransfer::request(protocol::Request header, std::size_t index) {
  const Chunk& chunk = window_[index];
  header.sequence = acked_ + index;
  header.acked = acked_;
  const Part& part = parts_[chunk.part];
  header.operation = part.operation;
  header.offset = part.offset + (part.table != nullptr ? 0 : chunk.first);
  header.count = static_cast<std::uint32_t>(chunk.count);
  header.rate = part.rate;
  header.momentum = part.momentum;
  header.stamp = transfer_.stamp;
  header.round = transfer_.round;
  header.wire = part.wire;
  if (header.operation == Operation::kPull) return header;
  if (is_trade(header.operation)) wire_bytes_ += request_bytes(chunk);

  if (part.table != nullptr) {
    load_rows(chunk, header);
    if (is_trade(header.operation)) wire_bytes_ += header.rows.size() * sizeof(std::uint32_t);
    return header;
  }
  header.payload = load_values(chunk);
  if (part.wire == Wire::kFp32) return header;
  const protocol::Payload values = std::exchange(
      header.payload, protocol::Payload::allocate(request_bytes(chunk) / sizeof(float)));
  kernels::cpu::pack_request(part.wire, header.payload.data, values.data, chunk.count);
  return header;
}

protocol::Payload ShardTransfer::load_values(const Chunk& chunk) const {
  protocol::Payload payload;
  const bool pushes = parts_[chunk.part].operation == Operation::kPush;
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
  return payload;
}

void ShardTransfer::load_rows(const Chunk& chunk, protocol::Request& request) const {
  const Part& part = parts_[chunk.part];
  const std::uint64_t* stamps = part.table->stamps;
  request.payload = protocol::Payload::allocate(chunk.count);
  request.rows.reserve(chunk.count / part.width);
  each_row(chunk, [&](std::uint32_t row, const float* values, const float* known, std::size_t at) {
    request.rows.push_back(row - static_cast<std::uint32_t>(part.piece->begin / part.width));
    float* sent = request.payload.data + at;
    if (part.operation == Operation::kRestore) {
      std::copy_n(known, part.width, sent);
      request.row_stamps.push_back(stamps != nullptr ? stamps[row] : transfer_.stamp);
    } else {
      for (std::size_t c = 0; c < part.width; ++c) sent[c] = values[c] - known[c];
    }
  });
}

void ShardTransfer::receive(const protocol::Reply& reply) {
  const std::uint64_t index = reply.sequence - acked_;
  if (index >= window_.size() || window_[index].answered) return;
  Chunk& chunk = window_[index];
  if (reply.refused) {
    result_.refused = true;
    leave_out(chunk);
  } else if (protocol::has_values_in_reply(transfer_.operation)) {
    const Wire wire = parts_[chunk.part].wire;
    if (reply.payload.size != kernels::packed_words(wire, chunk.count)) return;
    wire == Wire::kFp32 ? absorb(chunk, reply.payload.data)
                        : absorb_narrow(chunk, reply.payload.data);
    if (is_trade(transfer_.operation)) wire_bytes_ += reply.payload.size * sizeof(float);
  }
  chunk.answered = result_.served = true;
  for (; !window_.empty() && window_.front().answered; window_.pop_front()) {
    window_bytes_ -= request_bytes(window_.front());
    ++acked_;
  }
}

void ShardTransfer::absorb(const Chunk& chunk, const float* reply) const {
  const Part& part = parts_[chunk.part];
  if (part.table != nullptr) {
    return each_row(chunk, [&](std::uint32_t row, float* values, float* known, std::size_t at) {
      for (std::size_t c = 0; c < part.width; ++c) values[c] -= known[c] = reply[at + c];
      part.table->stamps[row] = transfer_.stamp;
    });
  }
  each_run(chunk, [&](float* values, float* copy, std::size_t at, std::size_t length) {
    const float* answer = reply + at;
    const bool pushes = part.operation == Operation::kPush;
    if (copy != nullptr) std::copy_n(pushes ? answer : values, length, copy);
    if (copy != nullptr && !pushes) mix(copy, 1, answer, -1 / part.rate, length);
    if (pushes || transfer_.subtract) {
      mix(values, 1, answer, -1, length);
    } else {
      std::copy_n(answer, length, values);
    }
  });
}

void ShardTransfer::absorb_narrow(const Chunk& chunk, const float* reply) const {
  const Wire wire = parts_[chunk.part].wire;
  bool is_done = false;
  each_run(chunk, [&](float* values, const float* copy, std::size_t /*at*/, std::size_t length) {
    is_done = length == chunk.count && copy == nullptr;
    if (is_done)
      kernels::cpu::unpack_reply(wire, values, reply, transfer_.subtract ? -1 : 0, length);
  });
  if (is_done) return;
  const protocol::Payload wide = protocol::Payload::allocate(chunk.count);
  kernels::cpu::unpack_reply(wire, wide.data, reply, 0, chunk.count);
  absorb(chunk, wide.data);
}

void ShardTransfer::leave_out(const Chunk& chunk) {
  result_.whole = false;
  if (!is_trade(transfer_.operation) || transfer_.subtract) return;
  if (const Part& part = parts_[chunk.part]; part.table != nullptr) {
    std::fill_n(part.table->values + part.first_row * part.width + chunk.first, chunk.count, 0.0F);
    return;
  }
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
  for (; next_.part < parts_.size(); next_ = {next_.part + 1}) {
    next_.count = parts_[next_.part].size - next_.first;
    leave_out(next_);
  }
}

std::uint64_t ShardTransfer::take_wire_bytes() { return std::exchange(wire_bytes_, 0); }

}  // namespace easgd
