#include "easgd/protocol/messages.h"

#include <cstring>

namespace easgd::protocol {

Payload Payload::allocate(std::size_t size) {
  auto* data = static_cast<float*>(::operator new(size * sizeof(float)));
  return {std::shared_ptr<void>(data, [](void* memory) { ::operator delete(memory); }), data, size};
}

Payload Payload::copy_of(const void* floats, std::size_t size) {
  if (size == 0) return {};
  Payload copy = allocate(size);
  std::memcpy(copy.data, floats, size * sizeof(float));
  return copy;
}

ExitCode exit_code(Outcome outcome) {
  switch (outcome) {
    case Outcome::kFinished:
      return ExitCode::kFinished;
    case Outcome::kInterrupted:
      return ExitCode::kTerminated;
    case Outcome::kPeerLost:
      return ExitCode::kPeerUnreachable;
    case Outcome::kFailed:
      break;
  }
  return ExitCode::kFailed;
}

Work& Work::operator+=(const Work& other) {
  steps += other.steps;
  samples += other.samples;
  exchanges += other.exchanges;
  wire_bytes += other.wire_bytes;
  scored += other.scored;
  loss_sum += other.loss_sum;
  correct += other.correct;
  norms += other.norms;
  squared_norms += other.squared_norms;
  seconds += other.seconds;
  stall_seconds += other.stall_seconds;
  reseeds += other.reseeds;
  distances += other.distances;
  distance_sum += other.distance_sum;
  return *this;
}

}  // namespace easgd::protocol
