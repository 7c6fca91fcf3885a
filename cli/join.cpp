#include <fmt/format.h>

#include "cli/commands.h"
#include "cli/invitation.h"
#include "cli/script.h"
#include "cli/supervisor.h"
#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/job/command_line.h"

namespace easgd::cli {
namespace {

using namespace std::chrono_literals;

/// A rank in a job, which the first server keeps for as long as this knocks.
class Guest {
 public:
  Guest(const Address& door, Secret secret)
      : door_(door), connections_({{door}, std::move(secret)}) {}
  Guest(const Guest&) = delete;
  Guest& operator=(const Guest&) = delete;
  ~Guest() {
    knock_.leaves = true;
    if (knock_.rank != protocol::kObserverId && connections_.send(0, knock_))
      connections_.wait(200ms);
  }

  /// Nothing if it is told to stop first. Throws Error.
  std::optional<Invitation> enter(Duration timeout) {
    const Instant began = Clock::now();
    for (bool has_told = false; !stop_requested(); connections_.wait(50ms)) {
      if (const auto answer = knock(200ms)) {
        knock_.rank = answer->rank;
        return Invitation::parse(answer->text);
      }
      const std::string& trouble = connections_.trouble(0);
      const std::string silence = fmt::format("no job answers at {}{}", door_.to_string(),
                                              trouble.empty() ? "" : " (" + trouble + ")");
      if (Clock::now() > began + timeout) throw Error(silence, ExitCode::kPeerUnreachable);
      if (Clock::now() > began + 4s && !std::exchange(has_told, true))
        fmt::print(stderr, "Waiting, since {}.\n", silence);
    }
    return std::nullopt;
  }

  /// Says whether its worker has been a group of processes.
  bool stay() {
    try {
      if (const auto answer = knock(1s)) is_group_ = is_group_ || answer->processes > 1;
    } catch (const InputError&) {  // The worker hears the same, and says so.
    }
    return is_group_;
  }

  std::uint32_t rank() const { return knock_.rank; }

 private:
  std::optional<protocol::Invitation> knock(Duration interval) {
    if (Clock::now() > knocked_at_ + interval && connections_.send(0, knock_))
      knocked_at_ = Clock::now();
    connections_.wait({});
    while (auto answer = connections_.receive(0)) {
      if (const auto* refusal = std::get_if<protocol::Refusal>(&*answer)) {
        throw InputError(fmt::format("the server at {} refuses: {}", door_.to_string(),
                                     printable(refusal->reason)));
      }
      if (auto* invitation = std::get_if<protocol::Invitation>(&*answer))
        return std::move(*invitation);
    }
    return std::nullopt;
  }

  Address door_;
  Connections connections_;
  protocol::Knock knock_{fresh_id()};
  Instant knocked_at_;
  bool is_group_ = false;
};

Options own_config(const Flags& flags) {
  Options config = config::load("/dev/null", flags.texts("set"));
  if (const auto file = flags.text("secret-file"))
    config::assign(config, "network.secret_file=" + config::json_text(absolute_path(*file)));
  return config;
}

std::vector<Address> servers_behind(const Address& door, const Invitation& invitation) {
  std::vector<Address> servers;
  for (const int offset : invitation.port_offsets)
    servers.push_back({door.host, static_cast<std::uint16_t>(door.port + offset)});
  return servers;
}

ExitCode join_job_at(const Flags& flags) {
  if (flags.operands().empty())
    throw InputError("HOST:PORT is missing; `easgd train --listen` prints the line to paste");
  const Address door = Address::parse(flags.operand());
  const int restarts = flags.integer("max-restarts", 0, 1 << 20).value_or(3);
  const bool is_script = !flags.command().empty();
  if (is_script) check_program(flags.command().front());
  Options own = own_config(flags);
  const NetworkSettings network = read_settings(own, {}).network;
  catch_stop_signals();
  Guest guest(door, Secret::find(network.secret_file));
  const std::optional<Invitation> invitation = guest.enter(network.timeout);
  if (!invitation) return stop_exit_code();
  if (invitation->is_script != is_script) {
    throw InputError(is_script ? "that job trains a built-in model; join it without a program"
                               : "that job's workers are a program of its own; name it after --");
  }

  Options config = Options::parse(invitation->config, "the job's config");
  config::overlay(config.node(), own_config(flags).node());
  const Task task{"worker", static_cast<int>(guest.rank()) - (invitation->chief_trains ? 1 : 0)};
  const std::string text = config::to_json(config.node());
  const MemoryFile config_file(text);
  Launch launch{short_name(task), flags.command()};
  const std::string tf_config = open_tf_config(servers_behind(door, *invitation), task);
  if (is_script) {
    launch.environment = script_environment(make_job(config, parse_tf_config(tf_config)), text);
    launch.is_foreign = true;
  } else {
    launch.command = {program_path("easgd-worker"), config_file.path(), "--paths-from=."};
  }
  launch.environment.push_back("TF_CONFIG=" + tf_config);
  fmt::print(stderr, "Joining the job at {} as {}.\n", door.to_string(), launch.name);
  return keep_running({launch}, restarts, [&] { return guest.stay(); });
}

}  // namespace

Command join_command() {
  std::vector<Flag> flags = config_flags();
  flags.push_back({"secret-file", "FILE", "The job's secret, if it is not in EASGD_SECRET"});
  flags.push_back({"max-restarts", "N", "If the worker is killed or crashes; 3 by default"});
  return {{"easgd join", "HOST:PORT", "Becomes a worker of a job that `easgd train --listen` runs.",
           "easgd join node1:2222 -- python train.py", flags, true},
          join_job_at};
}

}  // namespace easgd::cli
