#include <fmt/core.h>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/config/job.h"
#include "easgd/transport/listen.h"
#include "ps/server.h"

namespace easgd::ps {
namespace {

ExitCode run(const std::vector<std::string>& arguments) {
  Usage usage{"easgd-ps", "CONFIG", "Holds one shard of the center until the job ends.",
              "easgd-ps job.yaml --task-index 0", task_flags()};
  usage.flags.push_back({"listen-fd", "FD", ""});  // A launcher's socket, already listening.
  const auto flags = Flags::parse(usage, arguments);
  if (!flags) return ExitCode::kFinished;
  catch_stop_signals();
  Job job = join_job(*flags, "ps");

  const Address& address = job.cluster.address(job.task);
  if (!address.is_loopback() && !job.settings.network.insecure) {
    throw InputError(fmt::format(
        "{} is beyond loopback, and anyone who reaches it could read or change the model; on a "
        "network that you trust, set network.insecure: true",
        address.to_string()));
  }
  const auto inherited = flags->integer("listen-fd", 0, 1 << 20);
  Descriptor socket = inherited ? Descriptor(*inherited) : listen_on(address);
  log::info(
      fmt::format("{} is listening on {}", job.task.device().to_string(), address.to_string()));
  return serve({.index = static_cast<std::uint32_t>(job.task.index),
                .count = static_cast<std::uint32_t>(job.roles.servers.size()),
                .timeout = job.settings.network.timeout,
                .linger = job.settings.network.linger},
               std::move(socket));
}

}  // namespace
}  // namespace easgd::ps

int main(int argc, char** argv) {
  return easgd::run_program([&] { return easgd::ps::run({argv + 1, argv + argc}); });
}
