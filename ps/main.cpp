#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/job/command_line.h"
#include "ps/server.h"

namespace easgd::ps {
namespace {

ExitCode run(const std::vector<std::string>& arguments) {
  Usage usage{"easgd-ps", "[CONFIG]", "Holds one shard of the center until the job ends.",
              "easgd-ps job.yaml --task-index 0", task_flags()};
  usage.flags.push_back({"listen-fd", "FD", ""});  // A launcher's socket, already listening.
  // And what it has for guests.
  usage.flags.insert(usage.flags.end(), {{"invitation", "FILE", ""}, {"first-guest", "RANK", ""}});
  const auto flags = Flags::parse(usage, arguments);
  if (!flags) return ExitCode::kFinished;
  catch_stop_signals();
  prepare_for_traffic();
  const auto invitation = flags->text("invitation");
  const Door::Options door{
      invitation ? read_file(*invitation, protocol::kMaxInvitationBytes) : "",
      static_cast<std::uint32_t>(flags->integer("first-guest", 0, kMaxTrainers).value_or(0))};
  return run_server(join_job(*flags, "ps"),
                    Descriptor(flags->integer("listen-fd", 0, 1 << 20).value_or(-1)), door);
}

}  // namespace
}  // namespace easgd::ps

int main(int argc, char** argv) {
  return easgd::run_program([&] { return easgd::ps::run({argv + 1, argv + argc}); });
}
