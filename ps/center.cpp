#include "ps/center.h"

#include <algorithm>

#include "kernels/cpu/flat.h"

namespace easgd::ps {

using protocol::Operation;

void ReplyLog::acknowledge(std::uint64_t acked) {
  acked_ = std::max(acked_, acked);
  while (!replies_.empty() && replies_.begin()->first < acked_) {
    bytes_ -= replies_.begin()->second.payload.size * sizeof(float);
    replies_.erase(replies_.begin());
  }
}

const protocol::Reply* ReplyLog::find(std::uint64_t sequence) const {
  const auto found = replies_.find(sequence);
  return found == replies_.end() ? nullptr : &found->second;
}

bool ReplyLog::has_room(std::size_t bytes, std::size_t credit_bytes) const {
  return bytes_ + bytes <= credit_bytes && replies_.size() < protocol::kMaxWindowRequests;
}

const protocol::Reply& ReplyLog::keep(protocol::Reply reply) {
  bytes_ += reply.payload.size * sizeof(float);
  const std::uint64_t sequence = reply.sequence;
  return replies_[sequence] = std::move(reply);
}

bool Center::is_valid(const protocol::Request& r) const {
  return r.count > 0 && r.offset <= values_.size() && r.count <= values_.size() - r.offset &&
         r.payload.size == (r.operation == Operation::kPull ? 0 : r.count) &&
         (r.operation != Operation::kExchange || (r.moving_rate > 0 && r.moving_rate <= 1));
}

std::optional<protocol::Reply> Center::serve(protocol::Request request, ReplyLog& log,
                                             std::size_t credit_bytes) {
  log.acknowledge(request.acked);
  const protocol::Reply* earlier = log.find(request.sequence);
  if (earlier != nullptr || log.is_acknowledged(request.sequence)) {
    ++load_.repeats;
    return earlier != nullptr ? std::optional(*earlier) : std::nullopt;
  }
  if (!is_valid(request) || !log.has_room(request.count * sizeof(float), credit_bytes)) {
    return std::nullopt;
  }
  ++load_.requests;
  float* values = values_.data() + request.offset;
  protocol::Reply reply{.sequence = request.sequence};
  switch (request.operation) {
    case Operation::kSeed:
      std::copy_n(request.payload.data, request.count, values);
      break;
    case Operation::kPull:
      reply.payload = protocol::Payload::copy_of(values, request.count);
      break;
    case Operation::kExchange:
      kernels::cpu::trade(values, request.payload.data, request.moving_rate, request.count);
      reply.payload = std::move(request.payload);  // The reply is built in the request's frame.
      break;
  }
  return log.keep(std::move(reply));
}

}  // namespace easgd::ps
