#include "cli/memory_plan.h"

#include <algorithm>

#include "models/device_model.h"

namespace easgd::cli {
namespace {

// Measured: the program with its libraries, threads and sockets.
constexpr std::size_t kWorkerProgramBytes = std::size_t{20} << 20U;
constexpr std::size_t kServerProgramBytes = std::size_t{12} << 20U;
/// The messages in flight grow with what a process holds, up to about this.
constexpr std::size_t kMostMessageBytes = std::size_t{24} << 20U;

std::size_t with_messages(std::size_t held) { return held + std::min(held / 3, kMostMessageBytes); }

/// Three blocks of rows with their gradients, and two pushes. It counts no id as used twice.
std::size_t fetched_row_bytes(worker::ConfiguredTraining& training) {
  constexpr std::size_t kBytesAnId = 136;
  constexpr std::size_t kRowsAnId = 12;
  const auto model = training.make_model();
  const auto* on_device = dynamic_cast<const DeviceModel*>(model.get());
  if (on_device == nullptr) return 0;
  std::size_t bytes = 0;
  for (const Lookup& lookup : on_device->lookups()) {
    if (lookup.is_on_servers)
      bytes += lookup.ids_a_sample * (kBytesAnId + kRowsAnId * lookup.width * sizeof(float));
  }
  const worker::RowFeed::Shape shape = training.row_feed_shape();
  return bytes * shape.batch_size * shape.period;
}

}  // namespace

WorkerMemory worker_memory(worker::ConfiguredTraining& training) {
  constexpr std::size_t kBytesOfARowsStamps = 12;
  const Data& data = training.data();
  const auto train_bytes = data.held_bytes(Split::kTrain);
  WorkerMemory memory{
      .worker = kWorkerProgramBytes + training.replica_bytes() + fetched_row_bytes(training) +
                train_bytes.value_or(0),
      .chief = kWorkerProgramBytes + with_messages(training.layout().arena_size() * sizeof(float)),
      .counts_data = train_bytes.has_value()};
  for (const std::size_t table : training.pipeline().sparse_tables())
    memory.worker += training.layout().variables()[table].shape[0] * kBytesOfARowsStamps;
  if (data.has_eval())
    memory.chief += training.activation_bytes() + data.held_bytes(Split::kEval).value_or(0);
  return memory;
}

std::size_t server_memory(const worker::Training& training) {
  std::size_t held = 0;
  for (std::size_t shard = 0; shard < training.layout().shard_count(); ++shard)
    held = std::max(held, training.server_bytes(shard));
  return kServerProgramBytes + with_messages(held);
}

}  // namespace easgd::cli
