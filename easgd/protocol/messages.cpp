#include "easgd/protocol/messages.h"

#include <algorithm>
#include <cstring>

namespace easgd::protocol {
namespace {

template <class Visit>
void each_total(Work& own, const Work& other, const Visit& visit) {
  for (const auto field :
       {&Work::steps, &Work::samples, &Work::exchanges, &Work::wire_bytes, &Work::exchange_bytes,
        &Work::scored, &Work::norms, &Work::reseeds, &Work::outliers, &Work::distances})
    visit(own.*field, other.*field);
  for (const auto field : {&Work::loss_sum, &Work::correct, &Work::squared_norms, &Work::seconds,
                           &Work::stall_seconds, &Work::distance_sum})
    visit(own.*field, other.*field);
}

}  // namespace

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
  each_total(*this, other, [](auto& own, auto more) { own += more; });
  return *this;
}

Work Work::beyond(const Work& other) const {
  Work excess = *this;
  each_total(excess, other, [](auto& own, auto less) { own -= std::min(own, less); });
  return excess;
}

bool is_express(const Message& message) {
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) return heartbeat->is_express;
  const auto* status = std::get_if<Status>(&message);
  return status != nullptr && status->is_express;
}

}  // namespace easgd::protocol
