#pragma once

// A message is a header frame and, if it has a payload, a frame of raw little-endian words.
// In every version a header starts with "EASG" and the version as two bytes, low first.

#include <optional>
#include <string>
#include <string_view>

#include "easgd/protocol/messages.h"

namespace easgd::protocol {

inline constexpr std::uint16_t kVersion = 9;

/// Texts are cut at `kMaxTextBytes`.
std::string encode_header(const Message& message);

/// Nothing for a malformed header. One of another version reads as a refusal that says so.
std::optional<Message> decode_header(std::string_view header);

/// Null for messages that carry none.
Payload* payload_of(Message& message);

}  // namespace easgd::protocol
