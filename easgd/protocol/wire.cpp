#include "easgd/protocol/wire.h"

#include <fmt/core.h>
#include <cereal/archives/binary.hpp>

#include <bit>
#include <sstream>

#include "easgd/cluster/roles.h"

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

template <class Archive>
void text(Archive& archive, std::string& value) {
  length(archive, value, kMaxTextBytes);
  archive(cereal::binary_data(value.data(), value.size()));
}

template <class Archive, class Enum>
void up_to(Archive& archive, Enum& value, Enum last) {
  archive(value);
  check(value <= last);
}

}  // namespace

template <class Archive>
void serialize(Archive& archive, Sender& m) {
  archive(m.rank, m.incarnation);
}

template <class Archive>
void serialize(Archive& archive, Work& m) {
  archive(m.steps, m.samples, m.exchanges, m.wire_bytes, m.scored, m.loss_sum, m.correct, m.norms,
          m.squared_norms, m.seconds, m.stall_seconds);
}

template <class Archive>
void serialize(Archive& archive, Orders& m) {
  up_to(archive, m.phase, Phase::kClosed);
  up_to(archive, m.outcome, Outcome::kFailed);
  archive(m.budget_steps, m.earlier);
}

template <class Archive>
void serialize(Archive& archive, Heartbeat& m) {
  archive(m.sender, m.nonce, m.acked, m.shape.layout_hash, m.shape.shard_size, m.shape.shard_index,
          m.shape.shard_count, m.shape.trainers, m.presence.generation, m.presence.work,
          m.presence.wanted_steps, m.presence.orders);
  up_to(archive, m.presence.activity, Activity::kFailed);
  text(archive, m.device);
  text(archive, m.reason);
}

template <class Archive>
void serialize(Archive& archive, Status& m) {
  archive(m.nonce, m.epoch, m.generation, m.state, m.credit_bytes, m.step_limit, m.rank_samples,
          m.working, m.total, m.load.requests, m.load.repeats, m.load.peak_resident_bytes);
  text(archive, m.reason);
  length(archive, m.trainers, kMaxTrainers);
  for (TrainerRow& row : m.trainers) {
    archive(row.rank, row.work);
    text(archive, row.device);
  }
}

template <class Archive>
void serialize(Archive& archive, Request& m) {
  archive(m.sender, m.epoch, m.generation, m.sequence, m.acked, m.offset, m.count, m.moving_rate);
  up_to(archive, m.operation, Operation::kExchange);
}

template <class Archive>
void serialize(Archive& archive, Reply& m) {
  archive(m.sequence);
}

template <class Archive>
void serialize(Archive& archive, Refusal& m) {
  text(archive, m.reason);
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
  std::visit([&](auto body) { archive(body); }, message);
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
  return nullptr;
}

}  // namespace easgd::protocol
