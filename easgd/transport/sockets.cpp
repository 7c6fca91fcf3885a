#include "easgd/transport/sockets.h"

#include <sys/eventfd.h>
#include <zmq.hpp>

#include <algorithm>
#include <atomic>

#include "easgd/base/text.h"
#include "easgd/protocol/wire.h"
#include "easgd/transport/core_sharing.h"
#include "easgd/transport/listen.h"

namespace easgd {
namespace {

using protocol::Message;
using protocol::Payload;

constexpr auto kNow = zmq::send_flags::dontwait;
constexpr auto kNowWithMore = zmq::send_flags::dontwait | zmq::send_flags::sndmore;

/// Smaller frames share ZeroMQ's receive buffer, unaligned, and would keep all of it alive.
constexpr std::size_t kLeastOwnFrameBytes = 8192;

/// Repeats a call that a signal interrupted.
template <class Call>
auto despite_signals(const Call& call) {
  while (true) {
    try {
      return call();
    } catch (const zmq::error_t& failure) {
      if (failure.num() != EINTR) throw;
    }
  }
}

zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type, int linger_ms) {
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::linger, linger_ms);
  socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(protocol::kMaxChunkBytes));
  return socket;
}

bool send_frame(zmq::socket_t& socket, zmq::message_t&& frame, zmq::send_flags flags) {
  return despite_signals([&] { return socket.send(frame, flags).has_value(); });
}

bool receive_frame(zmq::socket_t& socket, zmq::message_t& frame) {
  return despite_signals([&] { return socket.recv(frame, zmq::recv_flags::dontwait).has_value(); });
}

void send_message(zmq::socket_t& socket, Message& message, CoreSharing& sharing) {
  Payload* payload = protocol::payload_of(message);
  const bool has_payload = payload != nullptr && payload->size > 0;
  const std::string header = protocol::encode_header(message);
  if (!send_frame(socket, {header.data(), header.size()}, has_payload ? kNowWithMore : kNow) ||
      !has_payload) {
    return;
  }
  struct Loan {
    std::shared_ptr<void> owner;
    CoreSharing* sharing;
  };
  zmq::free_fn* let_go = [](void* /*data*/, void* hint) {
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(hint));
    loan->sharing->note_io_thread();
  };
  const std::size_t bytes = payload->size * sizeof(float);
  sharing.note_payload(bytes);
  send_frame(socket, {payload->data, bytes, let_go, new Loan{std::move(payload->owner), &sharing}},
             kNow);
}

Payload adopt(zmq::message_t frame) {
  const std::size_t size = frame.size() / sizeof(float);
  if (frame.size() <= kLeastOwnFrameBytes) return Payload::copy_of(frame.data(), size);
  const auto owner = std::make_shared<zmq::message_t>(std::move(frame));
  return {owner, owner->data<float>(), size};
}

/// Reads the rest of the message that `header` starts.
std::optional<Message> finish_message(zmq::socket_t& socket, const zmq::message_t& header) {
  std::optional<Message> message = protocol::decode_header(header.to_string_view());
  for (bool more = header.more(); more;) {
    zmq::message_t frame;
    more = receive_frame(socket, frame) && frame.more();
    Payload* payload = message ? protocol::payload_of(*message) : nullptr;
    if (payload == nullptr || more || frame.size() % sizeof(float) != 0) {
      message.reset();
    } else {
      *payload = adopt(std::move(frame));
    }
  }
  return message;
}

void poll(std::vector<zmq::pollitem_t>& items, Duration patience) {
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(std::max(patience, Duration{}));
  if (zmq_poll(items.data(), static_cast<int>(items.size()), limit.count()) < 0 && errno != EINTR) {
    throw zmq::error_t();
  }
}

}  // namespace

struct Listener::State {
  CoreSharing sharing;
  zmq::context_t context;
  zmq::socket_t socket = make_socket(context, zmq::socket_type::router, 500);
  std::vector<zmq::pollitem_t> items{{socket.handle(), 0, ZMQ_POLLIN, 0}};
};

Listener::Listener(Descriptor socket)
    : state_(new State{{CoreSharing::End::kServer, address_of(socket).is_loopback()}}) {
  state_->socket.set(zmq::sockopt::use_fd, socket.release());
  state_->socket.bind("tcp://127.0.0.1:*");  // With a descriptor, only the scheme is used.
}

Listener::~Listener() = default;

void Listener::serve(Duration patience, const Handler& handler) {
  constexpr int kMostAtOnce = 256;
  zmq::socket_t& socket = state_->socket;
  poll(state_->items, patience);
  state_->sharing.tick();
  for (int served = 0; served < kMostAtOnce; ++served) {
    zmq::message_t route;
    zmq::message_t header;
    if (!receive_frame(socket, route) || !receive_frame(socket, header)) return;
    auto message = finish_message(socket, header);
    auto answer = message ? handler(std::move(*message)) : std::nullopt;
    if (answer && send_frame(socket, std::move(route), kNowWithMore)) {
      send_message(socket, *answer, state_->sharing);
    }
  }
}

struct Connections::State {
  CoreSharing sharing;
  std::vector<Address> addresses;
  std::atomic<int> borrowed{0};
  Descriptor wakeup{::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)};
  zmq::context_t context;
  std::vector<zmq::socket_t> sockets;
  std::vector<zmq::pollitem_t> items;  ///< The sockets, then the wake-up.
};

Connections::Connections(const std::vector<Address>& shards)
    : state_(new State{{CoreSharing::End::kClient, shards.front().is_loopback()}, shards}) {
  if (!state_->wakeup) throw Error("cannot make an event descriptor: " + describe_errno(errno));
  state_->sockets.resize(shards.size());
  state_->items.resize(shards.size());
  state_->items.push_back({nullptr, state_->wakeup.get(), ZMQ_POLLIN, 0});
  for (std::size_t shard = 0; shard < shards.size(); ++shard) reconnect(shard);
}

Connections::~Connections() = default;

void Connections::reconnect(std::size_t shard) {
  const Address& address = state_->addresses[shard];
  zmq::socket_t& socket = state_->sockets[shard];
  socket = make_socket(state_->context, zmq::socket_type::dealer, 0);
  socket.set(zmq::sockopt::immediate, true);  // Queue nothing for a peer that is away.
  socket.set(zmq::sockopt::ipv6, address.host.find(':') != std::string::npos);
  socket.connect("tcp://" + address.to_string());
  state_->items[shard] = {socket.handle(), 0, ZMQ_POLLIN, 0};
}

void Connections::send(std::size_t shard, Message message) {
  if (Payload* payload = protocol::payload_of(message); payload != nullptr && !payload->owner) {
    ++state_->borrowed;
    payload->owner = {&state_->borrowed, [](std::atomic<int>* borrowed) { --*borrowed; }};
  }
  send_message(state_->sockets[shard], message, state_->sharing);
}

std::optional<Message> Connections::receive(std::size_t shard) {
  zmq::socket_t& socket = state_->sockets[shard];
  for (zmq::message_t header; receive_frame(socket, header);) {
    if (auto message = finish_message(socket, header)) return message;
  }
  return std::nullopt;
}

void Connections::wait(Duration patience) {
  poll(state_->items, patience);
  state_->sharing.tick();
  eventfd_t count = 0;
  if (state_->items.back().revents != 0) ::eventfd_read(state_->wakeup.get(), &count);
}

void Connections::wake() { ::eventfd_write(state_->wakeup.get(), 1); }

bool Connections::borrowing() const { return state_->borrowed > 0; }

}  // namespace easgd
