#include "easgd/transport/connections.h"

#include <arpa/inet.h>
#include <sys/eventfd.h>

#include <poll.h>
#include <algorithm>
#include <atomic>
#include <deque>
#include <future>
#include <thread>

#include "easgd/base/file.h"
#include "easgd/base/text.h"
#include "easgd/protocol/wire.h"
#include "easgd/transport/frames.h"
#include "easgd/transport/probe.h"

namespace easgd {
namespace {

using namespace std::chrono_literals;

constexpr Duration kProbeInterval = 1s;
constexpr pollfd kUnpolled{-1, 0, 0};

bool is_numeric(const Address& address) {
  in_addr unused{};
  return address.is_v6() || ::inet_pton(AF_INET, address.host.c_str(), &unused) == 1;
}

}  // namespace

struct Connections::Line {
  std::atomic<int> borrowed{0};
  Finding finding;
  std::future<Finding> probing;
  Instant next_probe;
  SlotLender slots;
  // With an emulated link.
  bool connected = false;
  std::deque<protocol::Message> arrived;
};

struct Connections::State {
  CoreSharing sharing;
  Servers servers;
  std::deque<Line> lines{servers.addresses.size()};
  Descriptor wakeup{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  zmq::context_t context;
  std::vector<zmq::socket_t> sockets{2 * servers.addresses.size()};
  /// The sockets, then the wake-up. ZeroMQ's own poll would make system calls for each socket.
  std::vector<pollfd> items{sockets.size(), kUnpolled};
  /// A socket's descriptor tells only of news since it was last found empty, and a send may take
  /// that news. These may have messages, and the rest need not be asked.
  std::vector<bool> may_have_mail = std::vector<bool>(sockets.size());
  std::optional<EmulatedPort> port;
  std::uint64_t bytes = 0;
};

Connections::Connections(const Servers& servers)
    : state_(new State{{CoreSharing::End::kClient, servers.addresses.front().is_loopback()},
                       servers}) {
  if (!state_->wakeup) throw Error("cannot make an event descriptor: " + describe_errno(errno));
  if (servers.emulation) state_->port.emplace(*servers.emulation);
  state_->items.push_back({state_->wakeup.get(), POLLIN, 0});
  for (std::size_t shard = 0; shard < servers.addresses.size(); ++shard) {
    if (is_numeric(servers.addresses[shard])) {
      state_->lines[shard].finding.numeric = servers.addresses[shard];
      state_->lines[shard].next_probe = Clock::now() + kProbeInterval;
    }
    reconnect(shard);
  }
}

Connections::~Connections() = default;

void Connections::reconnect(std::size_t shard, bool looks_up) {
  if (looks_up && !is_numeric(state_->servers.addresses[shard])) {
    state_->lines[shard].finding.numeric.reset();
    state_->lines[shard].next_probe = Clock::now();
  }
  if (auto& port = state_->port) {
    port->out.drop(shard);
    port->in.drop(shard);
    state_->lines[shard].connected = false;
  }
  state_->lines[shard].slots = SlotLender();  // What was queued will never give its slots back.
  state_->sockets[shard + state_->lines.size()].close();
  state_->items[shard + state_->lines.size()] = kUnpolled;
  open(shard);
}

void Connections::open(std::size_t index) {
  zmq::socket_t& socket = state_->sockets[index];
  socket = frames::make_dealer(state_->context, state_->servers.secret);
  state_->items[index] = {socket.get(zmq::sockopt::fd), POLLIN, 0};
  state_->may_have_mail[index] = true;
  if (const auto& address = state_->lines[index % state_->lines.size()].finding.numeric) {
    socket.set(zmq::sockopt::ipv6, address->is_v6());
    socket.connect("tcp://" + address->to_string());
  }
}

void Connections::look_into(std::size_t shard) {
  Line& line = state_->lines[shard];
  if (line.probing.valid()) {
    if (line.probing.wait_for(0s) != std::future_status::ready) return;
    Finding found = line.probing.get();
    // Once a name is withdrawn, its old address may be given to someone else.
    const bool moved = found.numeric != line.finding.numeric;
    line.finding = std::move(found);
    line.next_probe = Clock::now() + kProbeInterval;
    if (moved) reconnect(shard);
  } else if (Clock::now() >= line.next_probe) {
    // Detached, so that a slow name server cannot hold up the process's exit.
    std::packaged_task<Finding(Address, Secret)> task(probe);
    line.probing = task.get_future();
    std::thread(std::move(task), state_->servers.addresses[shard], state_->servers.secret).detach();
  }
}

bool Connections::send(std::size_t shard, protocol::Message message) {
  Line& line = state_->lines[shard];
  if (auto* payload = protocol::payload_of(message); payload != nullptr && !payload->owner) {
    ++line.borrowed;
    payload->owner = {&line.borrowed, [](std::atomic<int>* borrowed) { --*borrowed; }};
  }
  if (!state_->port || !line.connected) return send_now(shard, message);
  state_->port->out.put({std::move(message), shard}, Clock::now());
  run_emulation();
  return line.connected;
}

bool Connections::send_now(std::size_t shard, protocol::Message& message) {
  Line& line = state_->lines[shard];
  if (is_express(message)) {  // Its loss says nothing of the usual connection.
    const std::size_t index = shard + state_->lines.size();
    if (!state_->sockets[index]) open(index);
    state_->may_have_mail[index] = true;
    state_->bytes +=
        frames::send_message(state_->sockets[index], message, state_->sharing, std::nullopt);
    return true;
  }
  state_->may_have_mail[shard] = true;
  std::optional<Ticket> ticket;
  if (const auto* request = std::get_if<protocol::Request>(&message)) {
    if (line.slots.shard_incarnation() != request->shard_incarnation)
      line.slots = SlotLender(request->shard_incarnation);
    ticket = line.slots.lend(request->payload);
  }
  const std::size_t sent =
      frames::send_message(state_->sockets[shard], message, state_->sharing, ticket);
  state_->bytes += sent;
  line.connected = sent > 0;
  if (!line.connected) {
    if (ticket) line.slots.take_back(*ticket);
    if (state_->port) state_->port->out.drop(shard);
    look_into(shard);
    return false;
  }
  line.probing = {};
  line.finding.trouble.clear();
  line.next_probe = Clock::now() + kProbeInterval;
  return true;
}

std::optional<protocol::Message> Connections::receive(std::size_t shard) {
  Finding& finding = state_->lines[shard].finding;
  if (std::exchange(finding.is_final, false)) return protocol::Refusal{finding.trouble};
  if (!state_->port) return receive_now(shard);
  while (auto message = receive_now(shard))
    state_->port->in.put({std::move(*message), shard}, Clock::now());
  run_emulation();
  std::deque<protocol::Message>& arrived = state_->lines[shard].arrived;
  if (arrived.empty()) return std::nullopt;
  protocol::Message first = std::move(arrived.front());
  arrived.pop_front();
  return first;
}

void Connections::run_emulation() {
  const Instant now = Clock::now();
  while (auto parcel = state_->port->out.take(now)) send_now(parcel->shard, parcel->message);
  while (auto parcel = state_->port->in.take(now))
    state_->lines[parcel->shard].arrived.push_back(std::move(parcel->message));
}

std::optional<protocol::Message> Connections::receive_now(std::size_t shard) {
  const auto redeem = [&](const Ticket& ticket) {
    return state_->lines[shard].slots.redeem(ticket);
  };
  for (const std::size_t index : {shard + state_->lines.size(), shard}) {
    zmq::socket_t& socket = state_->sockets[index];
    if (!state_->may_have_mail[index]) continue;
    for (zmq::message_t header; socket && frames::receive_frame(socket, header);) {
      auto message = frames::finish_message(socket, header, redeem);
      if (!message) continue;
      const protocol::Payload* payload = protocol::payload_of(*message);
      state_->bytes += header.size() + (payload != nullptr ? payload->size * sizeof(float) : 0);
      return message;
    }
    state_->may_have_mail[index] = false;
  }
  return std::nullopt;
}

void Connections::wait(Duration patience) {
  if (state_->port) {
    const bool has_mail = std::any_of(state_->lines.begin(), state_->lines.end(),
                                      [](const Line& line) { return !line.arrived.empty(); });
    patience = has_mail ? Duration{} : state_->port->shorten(patience);
  }
  std::vector<bool>& may_have_mail = state_->may_have_mail;
  for (std::size_t index = 0; index < may_have_mail.size(); ++index) {
    zmq::socket_t& socket = state_->sockets[index];
    may_have_mail[index] = may_have_mail[index] && socket && frames::has_message(socket);
    if (may_have_mail[index]) patience = {};
  }
  const auto limit =
      std::chrono::ceil<std::chrono::milliseconds>(std::clamp<Duration>(patience, Duration{}, 1h));
  if (::poll(state_->items.data(), state_->items.size(), static_cast<int>(limit.count())) < 0)
    return;
  for (std::size_t index = 0; index < may_have_mail.size(); ++index) {
    if (state_->items[index].revents != 0) may_have_mail[index] = true;
  }
  state_->sharing.tick();
  eventfd_t count = 0;
  if (state_->items.back().revents != 0) ::eventfd_read(state_->wakeup.get(), &count);
}

void Connections::wake() { ::eventfd_write(state_->wakeup.get(), 1); }

bool Connections::borrowing(std::size_t shard) const { return state_->lines[shard].borrowed > 0; }

std::uint64_t Connections::bytes() const { return state_->bytes; }

Duration Connections::io_time() const { return state_->sharing.io_time(); }

const std::string& Connections::trouble(std::size_t shard) const {
  return state_->lines[shard].finding.trouble;
}

}  // namespace easgd
