#include "easgd/protocol/wire.h"

#include <fmt/format.h>
#include <cereal/archives/binary.hpp>

#include <algorithm>
#include <bit>
#include <cmath>
#include <sstream>

static_assert(std::endian::native == std::endian::little, "the wire and files are little-endian");

namespace easgd::protocol {
namespace {

constexpr std::string_view kMagic = "EASG";

// Cereal's own strings, vectors and enums would trust the lengths and values that a peer sends.

void check(bool good) {
  if (!good) throw cereal::Exception("out of range");
}

template <class Archive, class Container>
void length(Archive& archive, Container& container, std::size_t limit) {
  auto size = static_cast<std::uint32_t>(std::min(container.size(), limit));
  archive(size);
  check(size <= limit);
  container.resize(size);
}

template <class Archive, class Container>
void numbers(Archive& archive, Container& values, std::size_t limit) {
  length(archive, values, limit);
  archive(cereal::binary_data(values.data(), values.size() * sizeof(*values.data())));
}

template <class Archive>
void text(Archive& archive, std::string& value) {
  numbers(archive, value, kMaxTextBytes);
}

template <class Archive, class Enum>
void up_to(Archive& archive, Enum& value, Enum last) {
  archive(value);
  check(value <= last);
}

template <class Archive>
void flags(Archive& archive, std::initializer_list<bool*> values) {
  for (bool* value : values) {
    std::uint8_t byte = *value ? 1 : 0;
    up_to(archive, byte, std::uint8_t{1});
    *value = byte != 0;
  }
}

template <class Archive, class Item>
void list(Archive& archive, std::vector<Item>& items, std::size_t limit) {
  length(archive, items, limit);
  for (Item& item : items) archive(item);
}

template <class Archive>
void intervals(Archive& archive, std::vector<Interval>& values) {
  numbers(archive, values, kMaxIntervals);
  for (const Interval each : values)
    check(each.begin < each.end && each.end <= kMaxParts * kPartSize);
}

template <class Archive>
void positions(Archive& archive, IntervalSet& set) {
  std::vector<Interval> values = set.intervals();
  intervals(archive, values);
  if (!Archive::is_loading::value) return;
  check(std::ranges::is_sorted(values, {}, &Interval::begin));
  for (const Interval each : values) set.add(each);
}

template <class Archive, class Item>
void perhaps(Archive& archive, std::shared_ptr<const Item>& shared) {
  bool is_there = shared != nullptr;
  flags(archive, {&is_there});
  if (!is_there) return;
  Item item = shared ? *shared : Item();
  archive(item);
  if (!shared) shared = std::make_shared<const Item>(std::move(item));
}

}  // namespace

template <class Archive>
void serialize(Archive& archive, Holdings& m) {
  archive(m.center, m.first_incarnation);
  for (IntervalSet* each : {&m.delivered, &m.held}) positions(archive, *each);
  length(archive, m.lengths, kMaxParts);
  for (auto& [part, samples] : m.lengths) {
    archive(part, samples);
    check(part < kMaxParts && samples < kPartSize);
  }
  flags(archive, {&m.is_streamed});
}

template <class Archive>
void serialize(Archive& archive, Ledger& m) {
  archive(m.center);
  for (IntervalSet* each : {&m.coverage.done, &m.dealt, &m.backed}) positions(archive, *each);
  numbers(archive, m.coverage.lengths, kMaxParts);
}

template <class Archive>
void serialize(Archive& archive, Grant& m) {
  std::uint64_t upcoming = m.upcoming.value_or(kUnknownLength);
  archive(m.number, upcoming);
  if (upcoming != kUnknownLength) m.upcoming = upcoming;
  intervals(archive, m.positions);
}

template <class Archive>
void serialize(Archive& archive, Sender& m) {
  archive(m.id, m.incarnation, m.follower);
  check(m.follower < kMaxProcesses);
}

template <class Archive>
void serialize(Archive& archive, Work& m) {
  archive(m.steps, m.samples, m.exchanges, m.wire_bytes, m.scored, m.loss_sum, m.correct, m.norms,
          m.squared_norms, m.seconds, m.stall_seconds, m.reseeds, m.outliers, m.distances,
          m.distance_sum, m.exchange_bytes);
}

template <class Archive>
void serialize(Archive& archive, JobDirective& m) {
  up_to(archive, m.phase, Phase::kClosed);
  up_to(archive, m.outcome, Outcome::kFailed);
  archive(m.budget_steps, m.max_steps, m.earlier, m.spent, m.evaluators, m.weight_limit,
          m.outlier_ratio, m.samples_a_step, m.period, m.run_id, m.fingerprint, m.earlier_passes,
          m.earlier_samples, m.cut.parts, m.cut.window, m.cut.seed, m.cut.epochs, m.frozen_hash,
          m.earlier_steps, m.content, m.row_step_offset);
  flags(archive, {&m.fixed_shares, &m.dedicated_chief, &m.has_tables, &m.cut.by_worker});
  check(m.samples_a_step > 0 && m.cut.parts <= kMaxParts && (m.cut.parts > 0 || m.cut.by_worker) &&
        m.cut.window < kPartSize && m.cut.epochs >= 0);
}

template <class Archive>
void serialize(Archive& archive, ClientState& m) {
  archive(m.generation, m.work, m.wanted_steps, m.directive, m.round, m.checkpoints, m.term,
          m.run_id, m.queued, m.grant, m.job_step, m.fresh_until, m.first_loss, m.frozen_hash,
          m.processes, m.peak_resident_bytes);
  up_to(archive, m.activity, Activity::kFailed);
  flags(archive, {&m.stopping, &m.has_weights, &m.lacks_frozen});
}

template <class Archive>
void serialize(Archive& archive, TrainerRecord& m) {
  archive(m.rank, m.work, m.silent_seconds, m.samples_per_second, m.processes,
          m.peak_resident_bytes);
  up_to(archive, m.activity, Activity::kFailed);
  text(archive, m.device);
  flags(archive, {&m.is_present, &m.has_data_left});
}

template <class Archive>
void serialize(Archive& archive, Heartbeat& m) {
  archive(m.sender, m.nonce, m.acked, m.shape.shard_size, m.shape.shard_index, m.shape.shard_count,
          m.shape.trainers, m.shape.frozen_size, m.state, m.restored, m.holdings, m.recalled);
  check(m.shape.frozen_size <= m.shape.shard_size);
  for (std::string* each : {&m.shape.required_settings, &m.device, &m.reason, &m.advisory_settings})
    text(archive, *each);
  flags(archive, {&m.wants_trainers, &m.wants_ledger, &m.is_express});
  list(archive, m.trainers, kMaxTrainers);
}

template <class Archive>
void serialize(Archive& archive, ShardLoad& m) {
  archive(m.requests, m.repeats, m.refusals, m.bytes, m.center_bytes, m.peak_resident_bytes,
          m.rows.rows, m.rows.candidates, m.rows.bytes, m.rows.bad_pushes);
  up_to(archive, m.rows.state, RowState::kReady);
}

template <class Archive>
void serialize(Archive& archive, Status& m) {
  archive(m.nonce, m.shard_incarnation, m.generation, m.directive, m.credit_bytes, m.chunk_bytes,
          m.ranks, m.wanted_steps, m.first_loss, m.rank_work, m.working, m.present, m.evaluators,
          m.round, m.awaited_rank, m.copy_step, m.total, m.load);
  flags(archive,
        {&m.filled, &m.stopping, &m.wants_weights, &m.chief_present, &m.trainer_stopping,
         &m.budget_dealt, &m.wants_restore, &m.is_express, &m.has_frozen, &m.wants_frozen});
  perhaps(archive, m.grant);
  perhaps(archive, m.ledger);
  for (std::string* each : {&m.reason, &m.alarm, &m.data_fault, &m.advice}) text(archive, *each);
  list(archive, m.held, kMaxWindowRequests);
  list(archive, m.trainers, kMaxTrainers);
}

template <class Archive>
void serialize(Archive& archive, Request& m) {
  archive(m.sender, m.shard_incarnation, m.generation, m.sequence, m.acked, m.offset, m.count,
          m.method.moving_rate, m.round, m.run_step, m.steps, m.fresh_until, m.usual_gap,
          m.base_round, m.copy_hash, m.pace.exchange, m.pace.samples_a_second, m.pace.round_seconds,
          m.pace.fragments);
  flags(archive, {&m.follows_partial, &m.is_last});
  for (float& option : m.method.options) archive(option);
  for (std::string* each : {&m.method.algorithm, &m.method.codec, &m.slot}) text(archive, *each);
  up_to(archive, m.operation, Operation::kLend);
  numbers(archive, m.rows, kMaxRequestRows);
  numbers(archive, m.row_stamps, kMaxRequestRows);
}

template <class Archive>
void serialize(Archive& archive, Reply& m) {
  archive(m.sequence, m.row_stamp);
  up_to(archive, m.objection, Objection::kUnbound);
  bool is_timed = m.timing.has_value();
  flags(archive, {&m.dropped, &m.is_late, &is_timed});
  if (!is_timed) return;
  RoundTiming timing = m.timing.value_or(RoundTiming());
  archive(timing.lead_seconds, timing.round_seconds, m.moves);
  check(std::abs(timing.lead_seconds) <= kMaxRoundSeconds && timing.round_seconds >= 0 &&
        timing.round_seconds <= kMaxRoundSeconds);
  m.timing = timing;
  text(archive, m.codec);
}

template <class Archive>
void serialize(Archive& archive, Refusal& m) {
  text(archive, m.reason);
  archive(m.generation);
}

template <class Archive>
void serialize(Archive& archive, Knock& m) {
  archive(m.guest, m.rank);
  flags(archive, {&m.leaves});
}

template <class Archive>
void serialize(Archive& archive, Invitation& m) {
  archive(m.rank, m.processes);
  numbers(archive, m.text, kMaxInvitationBytes);
}

template <class Archive>
void serialize(Archive& archive, RowPiece& m) {
  up_to(archive, m.kind, RowPiece::Kind::kRecords);
  archive(m.index, m.count);
}

template <class Archive>
void serialize(Archive& archive, RowRequest& m) {
  up_to(archive, m.operation, RowOperation::kScanCopy);
  archive(m.generation, m.rank, m.client, m.number, m.sequence, m.acked, m.step, m.rate_factor,
          m.scan.section, m.scan.place, m.scan.since_step, m.incarnation);
  flags(archive, {&m.scan.only_weights, &m.is_last});
  numbers(archive, m.setup, kMaxSetupBytes);
  list(archive, m.pieces, 2 * kMaxServerTables);
}

template <class Archive>
void serialize(Archive& archive, RowReply& m) {
  up_to(archive, m.outcome, RowReply::Outcome::kRefused);
  up_to(archive, m.state, RowState::kReady);
  archive(m.number, m.incarnation, m.follower, m.step, m.bytes, m.place);
  flags(archive, {&m.is_last});
  text(archive, m.reason);
  numbers(archive, m.pushers, kMaxTrainers);
  list(archive, m.pieces, 2 * kMaxServerTables);
}

namespace {

template <std::size_t Kind = 0>
Message blank_message(std::size_t kind) {
  if constexpr (Kind + 1 < std::variant_size_v<Message>) {
    if (kind != Kind) return blank_message<Kind + 1>(kind);
  }
  check(kind == Kind);
  return Message(std::in_place_index<Kind>);
}

}  // namespace

std::string encode_header(const Message& message) {
  std::ostringstream out;
  out << kMagic;
  cereal::BinaryOutputArchive archive(out);
  archive(kVersion, static_cast<std::uint8_t>(message.index()));
  // By value, because `length` cuts what is too long.
  std::visit([&](auto body) { archive(body); }, message);  // NOLINT(*-value-param)
  return std::move(out).str();
}

std::optional<Message> decode_header(std::string_view header) {
  if (!header.starts_with(kMagic)) return std::nullopt;
  std::istringstream in{std::string(header.substr(kMagic.size()))};
  try {
    cereal::BinaryInputArchive archive(in);
    std::uint16_t version = 0;
    archive(version);
    if (version != kVersion) {
      return Refusal{fmt::format(
          "the peer speaks protocol {} and this program speaks {}; run one release of easgd in the "
          "whole cluster",
          version, kVersion)};
    }
    std::uint8_t kind = 0;
    archive(kind);
    Message message = blank_message(kind);
    std::visit([&](auto& body) { archive(body); }, message);
    check(in.peek() == std::istringstream::traits_type::eof());
    return message;
  } catch (const cereal::Exception&) {
    return std::nullopt;
  }
}

Payload* payload_of(Message& message) {
  if (auto* request = std::get_if<Request>(&message)) return &request->payload;
  if (auto* reply = std::get_if<Reply>(&message)) return &reply->payload;
  if (auto* request = std::get_if<RowRequest>(&message)) return &request->payload;
  if (auto* reply = std::get_if<RowReply>(&message)) return &reply->payload;
  return nullptr;
}

}  // namespace easgd::protocol
