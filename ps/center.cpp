#include "ps/center.h"

#include <algorithm>

#include "kernels/cpu/flat.h"

namespace easgd::ps {

using kernels::cpu::mix;
using protocol::Operation;
using protocol::Request;

Center::Floats Center::zeros(std::size_t size) {
  Floats made(static_cast<float*>(std::calloc(size + 1, sizeof(float))));
  if (!made) throw std::bad_alloc();
  return made;
}

bool Center::can_serve(const Request& r) const {
  const bool has_rate = protocol::is_trade(r.operation) && r.operation != Operation::kPush;
  const float most_rate = r.operation == Operation::kAverage ? 10 : 1;
  return r.count > 0 && r.offset <= size_ && r.count <= size_ - r.offset &&
         r.payload.size == (r.operation == Operation::kPull ? 0 : r.count) &&
         (!has_rate || (r.rate > 0 && r.rate <= most_rate)) && r.momentum >= 0 && r.momentum < 1;
}

void Center::seed(const Request& request, std::size_t earlier) {
  const float share = 1 / static_cast<float>(earlier + 1);
  mix(values_.get() + request.offset, 1 - share, request.payload.data, share, request.count);
}

protocol::Payload Center::pull(const Request& request) const {
  return protocol::Payload::copy_of(values_.get() + request.offset, request.count);
}

void Center::trade(std::span<Request* const> group, bool late) {
  const Request& first = *group.front();
  float* center = values_.get() + first.offset;
  const std::size_t count = first.count;
  switch (first.operation) {
    case Operation::kPush:
      for (Request* each : group) {
        mix(center, 1, each->payload.data, 1, count);
        std::copy_n(center, count, each->payload.data);
      }
      break;
    case Operation::kExchangeTogether:
      for (Request* each : group) mix(each->payload.data, first.rate, center, -first.rate, count);
      for (Request* each : group) mix(center, 1, each->payload.data, 1, count);
      break;
    case Operation::kAverage:
      if (!late) average(group);
      for (Request* each : group) mix(each->payload.data, 1, center, -1, count);
      break;
    default:
      for (Request* each : group)
        kernels::cpu::trade(center, each->payload.data, first.rate, count);
  }
}

void Center::average(std::span<Request* const> group) {
  const Request& first = *group.front();
  const protocol::Payload gradient = pull(first);
  // Summed as differences from the center, which float32 holds far better than the weights' mean.
  std::fill_n(gradient.data, first.count, 0.0F);
  float* center = values_.get() + first.offset;
  const float share = 1 / static_cast<float>(group.size());
  for (const Request* each : group) {
    const protocol::Payload gap = pull(first);
    mix(gap.data, 1, each->payload.data, -1, first.count);
    mix(gradient.data, 1, gap.data, share, first.count);
  }
  kernels::Update update{kernels::Sgd{}, first.count, center, gradient.data, {}, {first.rate}};
  if (first.momentum > 0) {
    if (!momentum_) momentum_ = zeros(size_);
    update.rule = kernels::Momentum{first.momentum, true};
    update.slots[0] = momentum_.get() + first.offset;
  }
  kernels::cpu::update(update, 0, first.count);
}

}  // namespace easgd::ps
