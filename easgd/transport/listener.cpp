#include "easgd/transport/listener.h"

#include <array>
#include <cstring>
#include <set>

#include "easgd/base/log.h"
#include "easgd/protocol/wire.h"
#include "easgd/transport/flood_guard.h"
#include "easgd/transport/frames.h"
#include "easgd/transport/listen.h"

namespace easgd {
namespace {

/// Answers ZeroMQ's question whether to admit a client (ZAP, RFC 27).
void judge_clients(zmq::socket_t& gate, const std::string& public_key) {
  for (zmq::message_t first; frames::receive_frame(gate, first);) {
    std::vector<std::string> question{first.to_string()};
    for (zmq::message_t frame;
         (question.size() == 1 ? first : frame).more() && frames::receive_frame(gate, frame);) {
      question.push_back(frame.to_string());
    }
    question.resize(7);
    const std::string& key = question[6];
    std::array<char, 41> text{};
    if (key.size() == 32)
      zmq_z85_encode(text.data(), reinterpret_cast<const std::uint8_t*>(key.data()), key.size());
    const std::array<std::string, 6> answer{"1.0", question[1],
                                            public_key == text.data() ? "200" : "400"};
    for (const std::string& part : answer) {
      frames::send_frame(gate, part, &part != &answer.back());
    }
  }
}

enum class Addressed { kYes, kIsFull, kIsClosed };

/// Starts a message on a route.
Addressed address(zmq::socket_t& socket, const std::string& route) {
  while (zmq_send(socket.handle(), route.data(), route.size(), ZMQ_DONTWAIT | ZMQ_SNDMORE) < 0) {
    if (errno != EINTR) return errno == EHOSTUNREACH ? Addressed::kIsClosed : Addressed::kIsFull;
  }
  return Addressed::kYes;
}

bool is_from_a_trainer(const protocol::Message& message) {
  const auto* heartbeat = std::get_if<protocol::Heartbeat>(&message);
  const auto* request = std::get_if<protocol::Request>(&message);
  const auto* rows = std::get_if<protocol::RowRequest>(&message);
  return (heartbeat != nullptr && heartbeat->sender.id < protocol::kFirstEvaluatorId) ||
         (rows != nullptr && rows->rank < protocol::kFirstEvaluatorId) ||
         (request != nullptr && request->sender.id < protocol::kFirstEvaluatorId);
}

}  // namespace

struct Listener::State {
  CoreSharing sharing;
  std::string public_key;
  zmq::context_t context;
  zmq::socket_t gate;
  zmq::socket_t socket = frames::make_socket(context, zmq::socket_type::router, 500);
  std::vector<zmq::pollitem_t> items{{socket.handle(), 0, ZMQ_POLLIN, 0}};
  std::optional<EmulatedPort> port;
  std::set<std::string> emulated_routes;
  std::optional<SlotBorrower> slots;
  Instant next_review;
  zmq::socket_t closings = frames::make_socket(context, zmq::socket_type::pair, 0);
  std::set<std::string> routes;  ///< That messages have come by.
  int searches_left = 0;         ///< For the route of a connection that has closed.
  FloodGuard guard;
  Instant next_guard;
  std::size_t turns_owed = 0;  ///< Messages to read before each connection has had its turn.

  void read_events();
  void watch_for_floods(std::size_t served, bool is_drained);
};

// An event is its kind in two bytes and a descriptor in four, and then an address.
void Listener::State::read_events() {
  for (zmq::message_t event; frames::receive_frame(closings, event);) {
    if (!event.more()) continue;
    std::uint16_t kind = 0;
    int descriptor = 0;
    std::memcpy(&kind, event.data(), sizeof kind);
    std::memcpy(&descriptor, event.data<char>() + sizeof kind, sizeof descriptor);
    if (kind == ZMQ_EVENT_ACCEPTED) {
      guard.note_opened(descriptor);
      continue;
    }
    constexpr int kSearches = 3;
    guard.note_closed(descriptor);
    searches_left = kSearches;
  }
}

void Listener::State::watch_for_floods(std::size_t served, bool is_drained) {
  turns_owed = is_drained ? 0 : turns_owed - std::min(turns_owed, served);
  if (turns_owed > 0 || Clock::now() < next_guard) return;
  read_events();
  if (guard.close_endless() > 0)
    log::warning_once("a client has sent a message without an end, and has been cut off");
  guard.tidy();
  turns_owed = 2 * guard.connections() + 1;
  next_guard = Clock::now() + std::chrono::milliseconds(20);
}

Listener::Listener(Descriptor socket, const Secret& secret, const ListenerOptions& options)
    : state_(new State{{CoreSharing::End::kServer, address_of(socket).is_loopback()},
                       secret.public_key(),
                       zmq::context_t(options.io_threads)}) {
  if (options.emulation) state_->port.emplace(*options.emulation);
  if (options.shared_incarnation) state_->slots.emplace(*options.shared_incarnation);
  if (secret) {
    state_->gate = frames::make_socket(state_->context, zmq::socket_type::rep, 0);
    state_->gate.bind("inproc://zeromq.zap.01");
    state_->items.push_back({state_->gate.handle(), 0, ZMQ_POLLIN, 0});
    state_->socket.set(zmq::sockopt::zap_domain, "easgd");
    state_->socket.set(zmq::sockopt::curve_server, true);
    state_->socket.set(zmq::sockopt::curve_secretkey, secret.secret_key());
  }
  // The connections of clients that vanished would otherwise stay for good.
  state_->socket.set(zmq::sockopt::tcp_keepalive, 1);
  state_->socket.set(zmq::sockopt::tcp_keepalive_idle, 60);
  state_->socket.set(zmq::sockopt::router_mandatory, true);
  state_->socket.set(zmq::sockopt::rcvhwm, 16);  // Beyond these, a client waits in TCP.
  zmq_socket_monitor(state_->socket.handle(), "inproc://closings",
                     ZMQ_EVENT_ACCEPTED | ZMQ_EVENT_DISCONNECTED);
  state_->closings.set(zmq::sockopt::rcvhwm, 0);  // A full queue would block ZeroMQ's threads.
  state_->closings.connect("inproc://closings");
  state_->socket.set(zmq::sockopt::use_fd, socket.release());
  state_->socket.bind("tcp://127.0.0.1:*");  // With a descriptor, only the scheme is used.
}

Listener::~Listener() {
  zmq_socket_monitor(state_->socket.handle(), nullptr, 0);
  if (!state_->port) return;
  try {
    while (auto parcel = state_->port->out.take(Instant::max() - Duration(1)))
      send_now(parcel->route, parcel->message);
  } catch (const std::exception&) {  // Any message may be lost.
  }
}

void Listener::serve(Duration patience, const Handler& handler) {
  constexpr int kMostAtOnce = 256;
  zmq::socket_t& socket = state_->socket;
  auto& port = state_->port;
  frames::poll(state_->items, port ? port->shorten(patience) : patience);
  state_->sharing.tick();
  if (state_->gate) judge_clients(state_->gate, state_->public_key);
  auto& slots = state_->slots;
  if (slots && Clock::now() >= state_->next_review) {
    slots->review();
    state_->next_review = Clock::now() + std::chrono::milliseconds(100);
  }
  const auto redeem = [&](const Ticket& ticket) {
    return slots ? slots->redeem(ticket) : std::nullopt;
  };
  int served = 0;
  for (; served < kMostAtOnce; ++served) {
    zmq::message_t route;
    zmq::message_t header;
    if (!frames::receive_frame(socket, route) || !frames::receive_frame(socket, header)) break;
    auto message = frames::finish_message(socket, header, redeem, [&](std::size_t bytes) {
      state_->guard.note_frame(zmq_msg_get(header.handle(), ZMQ_SRCFD), bytes);
    });
    if (message && std::holds_alternative<protocol::Heartbeat>(*message))
      state_->routes.insert(route.to_string());
    if (message && port && is_from_a_trainer(*message)) {
      state_->emulated_routes.insert(route.to_string());
      port->in.put({std::move(*message), 0, route.to_string()}, Clock::now());
    } else if (message) {
      handler(std::move(*message), route.to_string());
    }
  }
  state_->watch_for_floods(served, served < kMostAtOnce);
  if (!port) return;
  while (auto parcel = port->in.take(Clock::now()))
    handler(std::move(parcel->message), parcel->route);
  send_due();
}

void Listener::send(const std::string& route, protocol::Message message) {
  if (!state_->emulated_routes.contains(route)) return send_now(route, message);
  state_->port->out.put({std::move(message), 0, route}, Clock::now());
  send_due();
}

// ZeroMQ says that some connection has closed, and which one only when it is written to. It keeps
// a route until its last messages have been read, so one search may not do.
std::vector<std::string> Listener::take_closed() {
  state_->read_events();
  std::vector<std::string> closed;
  if (state_->searches_left == 0) return closed;
  --state_->searches_left;
  for (const std::string& route : state_->routes) {
    const Addressed addressed = address(state_->socket, route);
    if (addressed == Addressed::kYes) frames::send_frame(state_->socket, "", false);
    if (addressed == Addressed::kIsClosed) closed.push_back(route);
  }
  for (const std::string& route : closed) {
    state_->routes.erase(route);
    state_->emulated_routes.erase(route);
  }
  return closed;
}

void Listener::send_due() {
  while (auto parcel = state_->port->out.take(Clock::now()))
    send_now(parcel->route, parcel->message);
}

void Listener::send_now(const std::string& route, protocol::Message& message) {
  if (!state_->guard.has_room(route) || address(state_->socket, route) != Addressed::kYes) return;
  const protocol::Payload* payload = protocol::payload_of(message);
  frames::send_message(state_->socket, message, state_->sharing,
                       payload != nullptr ? SlotBorrower::ticket_for(*payload) : std::nullopt,
                       [&](std::size_t bytes) { return state_->guard.count_answer(route, bytes); });
}

}  // namespace easgd
