#pragma once
// TFRecord's framing: a length of 8 bytes and then the content, each followed by its checksum.

#include <cstdint>
#include <string>
#include <string_view>

namespace easgd {

std::uint32_t tfrecord_checksum(std::string_view bytes);
std::string tfrecord_frame(std::string_view content);

/// Whether the bytes end in the checksum of those before.
bool ends_in_tfrecord_checksum(std::string_view bytes);
inline bool starts_as_tfrecord(std::string_view bytes) {
  constexpr std::size_t kHeadBytes = 12;
  return bytes.size() >= kHeadBytes && ends_in_tfrecord_checksum(bytes.substr(0, kHeadBytes));
}

}  // namespace easgd
