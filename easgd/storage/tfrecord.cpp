#include "easgd/storage/tfrecord.h"

#include <boost/crc.hpp>

#include <bit>
#include <cstring>

namespace easgd {

std::uint32_t tfrecord_checksum(std::string_view bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc32c;
  crc32c.process_bytes(bytes.data(), bytes.size());
  return std::rotr(static_cast<std::uint32_t>(crc32c.checksum()), 15) + 0xa282ead8U;
}

std::string tfrecord_frame(std::string_view content) {
  const std::uint64_t length = content.size();
  std::string frame;
  for (const std::string_view part :
       {{reinterpret_cast<const char*>(&length), sizeof length}, content}) {
    const std::uint32_t checksum = tfrecord_checksum(part);
    frame.append(part).append(reinterpret_cast<const char*>(&checksum), sizeof checksum);
  }
  return frame;
}

bool ends_in_tfrecord_checksum(std::string_view bytes) {
  const std::size_t covered = bytes.size() - sizeof(std::uint32_t);
  const std::uint32_t checksum = tfrecord_checksum(bytes.substr(0, covered));
  return std::memcmp(&checksum, &bytes[covered], sizeof checksum) == 0;
}

}  // namespace easgd
