#include "cli/reception.h"

#include <fmt/format.h>
#include <unistd.h>

#include <array>
#include <climits>

#include "cli/invitation.h"
#include "cli/script.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/transport/listen.h"

namespace easgd::cli {
namespace {

Address listening_address(const std::string& text) {
  try {
    if (!text.ends_with(":0")) return Address::parse(text);
    return {Address::parse(text.substr(0, text.size() - 1) + "1").host, 0};
  } catch (const InputError& failure) {
    throw InputError(std::string("--listen: ") + failure.what());
  }
}

bool is_every_interface(const std::string& host) { return host == "0.0.0.0" || host == "::"; }

std::string host_name() {
  std::array<char, HOST_NAME_MAX + 1> name{};
  ::gethostname(name.data(), name.size() - 1);
  return name.data();
}

std::string as_typed(const std::string& word) {
  const bool is_plain = !word.empty() && std::ranges::all_of(word, [](char letter) {
    return std::isalnum(static_cast<unsigned char>(letter)) != 0 ||
           std::string_view("-_=.,/:+@").find(letter) != std::string::npos;
  });
  return is_plain ? word : shell_word(word);
}

}  // namespace

Reception::Reception(const Flags& flags, const Job& job)
    : address_(listening_address(flags.required("listen"))),
      network_(job.settings.network),
      command_(flags.command()),
      workers_(flags.integer("workers", 0, kMaxTrainers)
                   .value_or(static_cast<int>(job.roles.trainers.size()))) {
  check_takes_any_workers(job, "--listen");
  if (address_.port + job.roles.servers.size() > 65536)
    throw InputError("--listen: each server takes the next port, and too few are left");
  for (std::size_t server = 0; server < job.roles.servers.size(); ++server) {
    const auto port = static_cast<std::uint16_t>(address_.port == 0 ? 0 : address_.port + server);
    sockets_.push_back(listen_on({address_.host, port}));
  }
  address_.port = address_of(sockets_.front()).port;
}

std::vector<Address> Reception::servers() const {
  std::vector<Address> addresses;
  for (const Descriptor& socket : sockets_) {
    Address& address = addresses.emplace_back(address_of(socket));
    if (is_every_interface(address.host)) address.host = "127.0.0.1";
  }
  return addresses;
}

std::vector<Task> Reception::local_tasks() const {
  std::vector<Task> tasks{{"chief", 0}};
  for (int index = 0; index + 1 < workers_; ++index) tasks.push_back({"worker", index});
  return tasks;
}

void Reception::provide_secret(const RunDirectory& run) {
  if (address_.is_loopback() || network_.insecure || Secret::find(network_.secret_file)) {
    std::remove(run.secret_file().c_str());
    return;
  }
  if (is_url(run.path())) {
    throw InputError(
        "a job's secret is not kept in a store; make one with `easgd keygen`, and name it in "
        "network.secret_file");
  }
  const std::string path = run.secret_file();
  if (!file_exists(path)) write_secret(path);
  Secret::find(path);
  own_secret_ = trimmed(read_file(path));
  ::setenv("EASGD_SECRET", own_secret_->c_str(), 1);
}

std::vector<std::string> Reception::door_arguments(const std::string& config_file) {
  Options config = config::load(config_file);
  for (const std::string key :
       {"run_dir", "cluster", "network.secret_file", "network.listen", "metrics.prometheus",
        "train.device", "train.devices", "train.threads", "train.init_from"})
    config::assign(config, key + "=null");
  Invitation invitation{config::to_json(config.node()), {}, !command_.empty(), chief_trains()};
  for (const Address& server : servers())
    invitation.port_offsets.push_back(server.port - address_.port);
  const std::string text = invitation.to_text();
  if (text.size() > protocol::kMaxInvitationBytes) {
    throw InputError(fmt::format("--listen: a config for guests may have {} bytes at most",
                                 protocol::kMaxInvitationBytes));
  }
  return {"--invitation=" + invitation_.emplace(text).path(),
          fmt::format("--first-guest={}", workers_)};
}

std::string Reception::line_to_paste() const {
  const Address known{is_every_interface(address_.host) ? host_name() : address_.host,
                      address_.port};
  std::vector<std::string> words{"easgd", "join", known.to_string()};
  if (network_.secret_file) words.insert(words.end(), {"--secret-file", *network_.secret_file});
  if (!command_.empty()) words.emplace_back("--");
  words.insert(words.end(), command_.begin(), command_.end());
  std::ranges::transform(words, words.begin(), as_typed);
  return (own_secret_ ? "EASGD_SECRET=" + *own_secret_ + " " : "") + join(words, " ");
}

}  // namespace easgd::cli
