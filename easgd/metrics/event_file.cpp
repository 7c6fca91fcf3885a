#include "easgd/metrics/event_file.h"

#include <boost/crc.hpp>
#include <protozero/pbf_writer.hpp>

#include <bit>

namespace easgd {
namespace {

// Field numbers of TensorFlow's Event, Summary and Summary.Value.
enum Field : protozero::pbf_tag_type {
  kWallTime = 1,
  kStep = 2,
  kFileVersion = 3,
  kSummary = 5,
  kValue = 1,
  kTag = 1,
  kSimpleValue = 2,
};

template <class T>
std::string bytes_of(T value) {
  return {reinterpret_cast<const char*>(&value), sizeof value};
}

std::string with_checksum(const std::string& bytes) {
  boost::crc_optimal<32, 0x1edc6f41, 0xffffffff, 0xffffffff, true, true> crc32c;
  crc32c.process_bytes(bytes.data(), bytes.size());
  const std::uint32_t masked =
      std::rotr(static_cast<std::uint32_t>(crc32c.checksum()), 15) + 0xa282ead8U;
  return bytes + bytes_of(masked);
}

std::string record(const std::string& event) {
  return with_checksum(bytes_of<std::uint64_t>(event.size())) + with_checksum(event);
}

}  // namespace

std::string event_version_record(double wall_seconds) {
  std::string bytes;
  protozero::pbf_writer event(bytes);
  event.add_double(kWallTime, wall_seconds);
  event.add_string(kFileVersion, "brain.Event:2");
  return record(bytes);
}

std::string event_scalars_record(double wall_seconds, std::int64_t step, const Scalars& scalars) {
  std::string bytes;
  {
    protozero::pbf_writer event(bytes);
    event.add_double(kWallTime, wall_seconds);
    if (step != 0) event.add_int64(kStep, step);
    protozero::pbf_writer summary(event, kSummary);
    for (const auto& [tag, number] : scalars) {
      protozero::pbf_writer value(summary, kValue);
      value.add_string(kTag, tag);
      value.add_float(kSimpleValue, static_cast<float>(number));
    }
  }
  return record(bytes);
}

}  // namespace easgd
