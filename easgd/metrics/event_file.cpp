#include "easgd/metrics/event_file.h"

#include <protozero/pbf_writer.hpp>

#include "easgd/storage/tfrecord.h"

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

}  // namespace

std::string event_version_record(double wall_seconds) {
  std::string bytes;
  protozero::pbf_writer event(bytes);
  event.add_double(kWallTime, wall_seconds);
  event.add_string(kFileVersion, "brain.Event:2");
  return tfrecord_frame(bytes);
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
  return tfrecord_frame(bytes);
}

}  // namespace easgd
