#pragma once

// Estimates of the most memory that a job's processes have resident, on the CPU.
// `./run bench memory` checks them.

#include "worker/native/configured_training.h"

namespace easgd::cli {

struct WorkerMemory {
  std::size_t worker = 0;
  std::size_t chief = 0;  ///< In a task of its own.
  /// Only tables, records and images are sized, and only where their files are.
  bool counts_data = false;
};

WorkerMemory worker_memory(worker::ConfiguredTraining& training);
/// Of the server that needs most.
std::size_t server_memory(const worker::Training& training);

}  // namespace easgd::cli
