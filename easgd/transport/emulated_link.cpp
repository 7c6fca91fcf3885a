#include "easgd/transport/emulated_link.h"

#include <fmt/format.h>

#include <algorithm>
#include <thread>

#include "easgd/protocol/wire.h"

namespace easgd {
namespace {

/// An Ethernet frame of 1,514 bytes carries 1,448 of a TCP stream.
constexpr double kFraming = 1514.0 / 1448;

}  // namespace

std::string Emulation::describe() const {
  const std::string speed = bits_a_second == 0    ? "unlimited bandwidth"
                            : bits_a_second < 1e9 ? fmt::format("{:g} Mbit/s", bits_a_second / 1e6)
                                                  : fmt::format("{:g} Gbit/s", bits_a_second / 1e9);
  return delay == Duration{} ? speed
                             : fmt::format("{}, {:g} ms one way", speed, 1000 * to_seconds(delay));
}

void EmulatedLink::put(Parcel parcel, Instant now) {
  if (is_express(parcel.message)) {  // Its connection shares the link, and needs little of it.
    parcel.due = end_ == End::kSender ? now : now + emulation_.delay;
    const auto place = std::ranges::upper_bound(parcels_, parcel.due, {}, &Parcel::due);
    parcels_.insert(place, std::move(parcel));
    return;
  }
  const protocol::Payload* payload = protocol::payload_of(parcel.message);
  const std::size_t bytes = protocol::encode_header(parcel.message).size() +
                            (payload != nullptr ? payload->size * sizeof(float) : 0);
  const Instant start = std::max(now, free_at_);
  free_at_ = start;
  if (emulation_.bits_a_second > 0)
    free_at_ += from_seconds(8 * kFraming * static_cast<double>(bytes) / emulation_.bits_a_second);
  parcel.due = end_ == End::kSender ? start : free_at_ + emulation_.delay;
  parcels_.push_back(std::move(parcel));
}

std::optional<EmulatedLink::Parcel> EmulatedLink::take(Instant now) {
  if (next_due() > now) return std::nullopt;
  Parcel parcel = std::move(parcels_.front());
  parcels_.pop_front();
  return parcel;
}

void EmulatedLink::drop(std::size_t shard) {
  std::erase_if(parcels_, [&](const Parcel& parcel) { return parcel.shard == shard; });
}

Duration EmulatedPort::shorten(Duration patience) const {
  const Duration left = std::min(out.next_due(), in.next_due()) - Clock::now();
  if (left >= std::chrono::milliseconds(1))
    return std::min<Duration>(patience, std::chrono::floor<std::chrono::milliseconds>(left));
  std::this_thread::sleep_for(std::min(left, patience));
  return {};
}

}  // namespace easgd
