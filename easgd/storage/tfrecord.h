#pragma once
// TFRecord's framing: a length of 8 bytes and then the content, each followed by its checksum.

#include <cstdint>
#include <string>
#include <string_view>

namespace easgd {

std::uint32_t tfrecord_checksum(std::string_view bytes);
std::string tfrecord_frame(std::string_view content);

}  // namespace easgd
