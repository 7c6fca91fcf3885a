#pragma once

#include <memory>
#include <string>

#include "easgd/config/job.h"
#include "kernels/device.h"

namespace easgd::worker {

/// Where a task's replica runs.
struct DeviceChoice {
  DeviceSpec spec;  ///< Whole, from job to index.
  int threads = 1;
  std::string fallback;  ///< Why it is not the device that was asked for, if so.
};

/// Under `threads: auto`, the trainers of one host divide its cores. Throws InputError.
DeviceChoice choose_device(const Job& job);

std::unique_ptr<kernels::Device> open_device(const DeviceChoice& choice);

}  // namespace easgd::worker
