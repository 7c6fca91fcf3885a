#include "ps/center.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "kernels/cpu/flat.h"

namespace easgd::ps {
namespace {

using protocol::Operation;
using protocol::Payload;
using protocol::Request;

/// Null if the method names none, or its numbers are out of range.
const sync::Algorithm* algorithm_of(const protocol::Method& method) {
  const auto found = sync::algorithms().find(method.algorithm);
  if (found == sync::algorithms().end() || !(method.moving_rate > 0 && method.moving_rate <= 1))
    return nullptr;
  for (std::size_t i = 0; i < found->second.options.size(); ++i) {
    const Range& range = found->second.options[i].range;
    const float value = method.options.at(i);
    if (!(value >= static_cast<float>(range.low) && value <= static_cast<float>(range.high)))
      return nullptr;
  }
  return &found->second;
}

const sync::WorkerHalf& half_of(const Request& exchange) {
  if (!exchange.rows.empty()) return sync::kPushRows;
  const sync::Codec& codec = *sync::codecs().at(exchange.method.codec);
  return sync::algorithms().at(exchange.method.algorithm).worker_half(codec, exchange.is_last);
}

sync::Wire codecs_of(const Request& exchange) {
  return half_of(exchange).wire(*sync::codecs().at(exchange.method.codec));
}

bool is_sound(const protocol::Pace& pace) {
  return pace.samples_a_second >= 0 && std::isfinite(pace.samples_a_second) &&
         pace.round_seconds >= 0 && pace.round_seconds <= protocol::kMaxRoundSeconds &&
         pace.fragments > 0;
}

}  // namespace

std::optional<sync::Wire> Center::wire_of(const Request& r) const {
  const bool exchanges = r.operation == Operation::kExchange;
  const auto codec = sync::codecs().find(exchanges ? r.method.codec : "fp32");
  if (codec == sync::codecs().end() || r.count == 0 || r.offset > size_) return std::nullopt;
  const sync::Algorithm* algorithm = algorithm_of(r.method);
  const bool fits = !r.rows.empty()              ? sync::RowLedger::fits(r, size_)
                    : r.count > size_ - r.offset ? false
                    : exchanges                  ? algorithm != nullptr
                    : r.slot.empty()
                        ? r.operation != Operation::kRestore
                        : algorithm != nullptr && std::ranges::count(algorithm->slots, r.slot) > 0;
  if (!fits || !is_sound(r.pace)) return std::nullopt;
  const sync::Wire wire = exchanges ? codecs_of(r) : sync::Wire();
  const std::size_t words = r.operation == Operation::kPull ? 0 : wire.up->words(r.count);
  return r.payload.size == words ? std::optional(wire) : std::nullopt;
}

float* Center::array(const std::string& slot) {
  std::shared_ptr<float>& values = slot.empty() ? values_ : slots_[slot];
  if (!values) values = sync::zeros<float>(size_);
  return values.get();
}

void Center::seed(const Request& request, std::size_t earlier) {
  const float share = 1 / static_cast<float>(earlier + 1);
  kernels::cpu::mix(values_.get() + request.offset, 1 - share, request.payload.data, share,
                    request.count);
}

void Center::store(const Request& request) {
  std::copy_n(request.payload.data, request.count, values_.get() + request.offset);
}

Payload Center::pull(const Request& request, bool adopts) {
  const std::uint64_t end = request.offset + request.count;
  Payload values = Payload::copy_of(array(request.slot) + request.offset, request.count);
  if (!adopts || !request.slot.empty()) return values;
  auto log = logs_.upper_bound(request.offset);
  for (log = log == logs_.begin() ? log : std::prev(log); log != logs_.lower_bound(end); ++log) {
    const std::uint64_t from = std::max(log->first, request.offset);
    const std::uint64_t to = std::min(log->first + log->second.size(), end);
    if (from < to)
      std::copy_n(log->second.published().data + (from - log->first), to - from,
                  values.data + (from - request.offset));
  }
  return values;
}

void Center::restore(const Request& request) {
  if (!request.rows.empty()) return rows_.restore(values_.get(), request);
  IntervalSet& restored = restored_[request.slot];
  const Interval all{request.offset, request.offset + request.count};
  for (Interval gap; (gap = restored.first_gap(all)).size() > 0; restored.add(gap)) {
    kernels::cpu::mix(array(request.slot) + gap.begin, 1,
                      request.payload.data + (gap.begin - all.begin), 1, gap.size());
  }
}

double Center::update_size(const Request& exchange) const {
  const sync::Wire wire = codecs_of(exchange);
  const float* from = half_of(exchange).sends_changes ? nullptr : values_.get() + exchange.offset;
  return std::sqrt(wire.up->squared_distance(exchange.payload.data, from, exchange.count) /
                   exchange.count);
}

double Center::size_under(const Request& exchange) const {
  const float* first = values_.get() + exchange.offset;
  double squares = exchange.rows.empty() ? kernels::cpu::sum_of_squares(first, exchange.count) : 0;
  for (const std::uint32_t row : exchange.rows) {
    const std::size_t width = exchange.count / exchange.rows.size();
    squares += kernels::cpu::sum_of_squares(first + row * width, width);
  }
  return std::sqrt(squares / exchange.count);
}

bool Center::exchange(std::span<Request* const> group, bool late, double periods,
                      std::uint32_t trainers) {
  std::vector<sync::Contribution> contributions;
  for (Request* each : group) {
    const sync::Wire wire = codecs_of(*each);
    const std::size_t reply_words = wire.down->words(each->count);
    if (reply_words > each->payload.size) {
      const Payload sent = std::exchange(each->payload, Payload::allocate(reply_words));
      std::copy_n(sent.data, sent.size, each->payload.data);
    }
    each->payload.size = reply_words;
    contributions.emplace_back(*each, wire, half_of(*each).sends_changes,
                               1 / static_cast<float>(group.size()));
  }
  const Request& first = *group.front();
  if (!first.rows.empty()) {
    rows_.push(values_.get(), first, contributions.front(), periods, trainers);
    return true;
  }
  serve(first, contributions, late);
  return !contributions.front().is_dropped();
}

void Center::serve(const Request& first, std::span<sync::Contribution> contributions, bool late) {
  const sync::Algorithm& algorithm = sync::algorithms().at(first.method.algorithm);
  std::vector<float*> slots;
  for (const std::string& name : algorithm.slots) slots.push_back(array(name) + first.offset);
  algorithm.serve(
      {values_.get() + first.offset, first.count, slots, first.method, contributions, late});
}

bool Center::is_clocked(const Request& request) {
  return request.operation == Operation::kExchange && request.rows.empty() &&
         sync::algorithms().at(request.method.algorithm).has_clocked_rounds;
}

MoveLog& Center::log_of(const Request& exchange) {
  auto first = logs_.lower_bound(exchange.offset);
  if (first != logs_.end() && first->first == exchange.offset &&
      first->second.size() == exchange.count)
    return first->second;
  if (first != logs_.begin()) {
    const auto before = std::prev(first);
    if (before->first + before->second.size() > exchange.offset) first = before;
  }
  logs_.erase(first, logs_.lower_bound(exchange.offset + exchange.count));
  return logs_.try_emplace(exchange.offset, values().subspan(exchange.offset, exchange.count))
      .first->second;
}

bool Center::has_seen_last_move(const Request& exchange) {
  return log_of(exchange).is_current(exchange.copy_hash);
}

void Center::take_changes(std::span<Request* const> group, std::span<const float> shares,
                          bool late) {
  const Request& first = *group.front();
  MoveLog& log = log_of(first);
  std::vector<sync::Contribution> contributions;
  for (std::size_t i = 0; i < group.size(); ++i)
    contributions.emplace_back(*group[i], codecs_of(*group[i]), true, shares[i]);
  serve(first, contributions, late);
  if (first.is_last) log.note_delivery();
  if (late) return;
  // All get the same bytes, so the narrowest wire serves the slowest link.
  const auto words_of = [](const Request* each) { return each->payload.size; };
  log.publish(std::ranges::min(group, {}, words_of)->method.codec);
}

void Center::answer(const Request& exchange, protocol::Reply& reply) {
  if (!exchange.is_last) return log_of(exchange).answer(exchange.copy_hash, reply);
  const sync::Codec& codec = *codecs_of(exchange).down;
  reply.payload = Payload::allocate(codec.words(exchange.count));
  codec.encode(values_.get() + exchange.offset, reply.payload.data, exchange.count);
}

}  // namespace easgd::ps
