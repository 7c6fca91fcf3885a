#pragma once

#include <deque>
#include <optional>
#include <string>

#include "easgd/protocol/messages.h"

namespace easgd {

/// `network.emulate`: each trainer and each server has a link of its own to one switch.
struct Emulation {
  double bits_a_second = 0;  ///< In each direction; 0 for no limit.
  Duration delay{};          ///< From a sender to a receiver.

  /// "100 Mbit/s, 10 ms one way"
  std::string describe() const;
};

/// One direction of an emulated link. It holds messages back, in order, and has no clock.
///
/// A sender lets a message go when its first bit would leave, and a receiver hands it over when its
/// last bit would arrive. So a message takes its time once, and the busier end sets the pace.
class EmulatedLink {
 public:
  enum class End { kSender, kReceiver };

  struct Parcel {
    protocol::Message message;
    std::size_t shard = 0;  ///< A client's peer.
    std::string route;      ///< A server's.
    Instant due;
  };

  EmulatedLink(const Emulation& emulation, End end) : emulation_(emulation), end_(end) {}

  void put(Parcel parcel, Instant now);
  std::optional<Parcel> take(Instant now);
  void drop(std::size_t shard);
  Instant next_due() const { return parcels_.empty() ? Instant::max() : parcels_.front().due; }

 private:
  Emulation emulation_;
  End end_;
  Instant free_at_;
  std::deque<Parcel> parcels_;
};

/// Both directions.
struct EmulatedPort {
  explicit EmulatedPort(const Emulation& emulation)
      : out(emulation, EmulatedLink::End::kSender), in(emulation, EmulatedLink::End::kReceiver) {}

  /// How long ZeroMQ may be polled for. It counts in milliseconds, so less than one is slept here.
  Duration shorten(Duration patience) const;

  EmulatedLink out;
  EmulatedLink in;
};

}  // namespace easgd
