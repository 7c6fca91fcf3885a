#include "easgd/transport/listener.h"

#include <array>
#include <set>

#include "easgd/protocol/wire.h"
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
};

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
  zmq_socket_monitor(state_->socket.handle(), "inproc://closings", ZMQ_EVENT_DISCONNECTED);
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
  for (int served = 0; served < kMostAtOnce; ++served) {
    zmq::message_t route;
    zmq::message_t header;
    if (!frames::receive_frame(socket, route) || !frames::receive_frame(socket, header)) break;
    auto message = frames::finish_message(socket, header, redeem);
    if (message && std::holds_alternative<protocol::Heartbeat>(*message))
      state_->routes.insert(route.to_string());
    if (message && port && is_from_a_trainer(*message)) {
      state_->emulated_routes.insert(route.to_string());
      port->in.put({std::move(*message), 0, route.to_string()}, Clock::now());
    } else if (message) {
      handler(std::move(*message), route.to_string());
    }
  }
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
  constexpr int kSearches = 3;
  for (zmq::message_t event; frames::receive_frame(state_->closings, event);)
    state_->searches_left = kSearches;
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
  if (address(state_->socket, route) != Addressed::kYes) return;
  const protocol::Payload* payload = protocol::payload_of(message);
  frames::send_message(state_->socket, message, state_->sharing,
                       payload != nullptr ? SlotBorrower::ticket_for(*payload) : std::nullopt);
}

}  // namespace easgd
