#include "worker/training/device_choice.h"

#include <fmt/core.h>

#include <algorithm>

#include "easgd/base/process.h"
#include "kernels/cpu/cpu_device.h"

namespace easgd::worker {
namespace {

int share_of_cores(const Job& job) {
  const Address& own = job.cluster.address(job.task);
  const auto neighbours =
      std::count_if(job.roles.trainers.begin(), job.roles.trainers.end(), [&](const Task& task) {
        const Address& other = job.cluster.address(task);
        return other.host == own.host || (other.is_loopback() && own.is_loopback());
      });
  return std::max(1, usable_cores() / std::max(1, static_cast<int>(neighbours)));
}

}  // namespace

DeviceChoice choose_device(const Job& job) {
  const TrainSettings& train = job.settings.train;
  const DeviceSpec own = job.task.device();
  const DeviceSpec asked = train.device.value_or(DeviceSpec{});
  Options options = Options(job.config).section("train");
  if ((asked.job && asked.job != "*" && asked.job != own.job) ||
      (asked.task && asked.task != own.task)) {
    options.fail("device", fmt::format("{} is not on {}. Each process knows its own task, so write "
                                       "only the processor, such as /cpu:0 or /gpu:0",
                                       asked.to_string(), own.to_string()));
  }
  DeviceChoice choice{own.merged_with({.device_type = "CPU", .device_index = 0}),
                      train.threads.value_or(share_of_cores(job))};
  if (asked.device_type == "GPU") {
    const std::string cause = "this build of easgd has no CUDA module";
    if (!job.settings.placement.allow_soft_placement) {
      options.fail("device", fmt::format("cannot use {}: {}; write auto, or set "
                                         "placement.allow_soft_placement: true",
                                         asked.to_string(), cause));
    }
    choice.fallback = fmt::format("using the CPU instead of {}: {}", asked.to_string(), cause);
  }
  return choice;
}

std::unique_ptr<kernels::Device> open_device(const DeviceChoice& choice) {
  return kernels::cpu::make_device(choice.threads);
}

}  // namespace easgd::worker
