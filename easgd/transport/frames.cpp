#include "easgd/transport/frames.h"

#include <algorithm>
#include <cstring>

#include "easgd/protocol/wire.h"

namespace easgd::frames {
namespace {

using protocol::Message;
using protocol::Payload;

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

bool send(zmq::socket_t& socket, zmq::message_t frame, bool more) {
  const auto flags =
      zmq::send_flags::dontwait | (more ? zmq::send_flags::sndmore : zmq::send_flags::none);
  note_handover();
  return despite_signals([&] { return socket.send(frame, flags).has_value(); });
}

Payload adopt(zmq::message_t frame) {
  const std::size_t size = frame.size() / sizeof(float);
  if (frame.size() <= kLeastOwnFrameBytes ||
      reinterpret_cast<std::uintptr_t>(frame.data()) % alignof(float) != 0) {
    return Payload::copy_of(frame.data(), size);
  }
  const auto owner = std::make_shared<zmq::message_t>(std::move(frame));
  return {owner, owner->data<float>(), size};
}

}  // namespace

zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type, int linger_ms) {
  zmq::socket_t socket(context, type);
  socket.set(zmq::sockopt::linger, linger_ms);
  socket.set(zmq::sockopt::maxmsgsize, static_cast<std::int64_t>(protocol::kMaxChunkBytes));
  return socket;
}

zmq::socket_t make_dealer(zmq::context_t& context, const Secret& secret) {
  zmq::socket_t socket = make_socket(context, zmq::socket_type::dealer, 0);
  socket.set(zmq::sockopt::immediate, true);
  socket.set(zmq::sockopt::connect_timeout, 5000);
  if (secret) {
    socket.set(zmq::sockopt::curve_serverkey, secret.public_key());
    socket.set(zmq::sockopt::curve_publickey, secret.public_key());
    socket.set(zmq::sockopt::curve_secretkey, secret.secret_key());
  }
  return socket;
}

bool send_frame(zmq::socket_t& socket, std::string_view bytes, bool more) {
  note_handover();
  return send(socket, zmq::message_t(bytes.data(), bytes.size()), more);
}

bool receive_frame(zmq::socket_t& socket, zmq::message_t& frame) {
  const bool received =
      despite_signals([&] { return socket.recv(frame, zmq::recv_flags::dontwait).has_value(); });
  note_handover();
  return received;
}

bool has_message(zmq::socket_t& socket) {
  return despite_signals([&] { return (socket.get(zmq::sockopt::events) & ZMQ_POLLIN) != 0; });
}

std::size_t send_message(zmq::socket_t& socket, Message& message, CoreSharing& sharing,
                         const std::optional<Ticket>& ticket,
                         const std::function<std::shared_ptr<void>(std::size_t)>& receipt_for) {
  Payload* payload = protocol::payload_of(message);
  const bool has_payload = payload != nullptr && payload->size > 0;
  const std::string header = protocol::encode_header(message);
  const std::size_t whole = header.size() + (has_payload ? payload->size * sizeof(float) : 0);
  const bool is_counted = receipt_for && whole > kLeastOwnFrameBytes;
  const std::shared_ptr<void> receipt = is_counted ? receipt_for(whole) : nullptr;
  struct Loan {
    std::shared_ptr<void> owner;
    CoreSharing* sharing;
    std::shared_ptr<void> receipt;
  };
  zmq::free_fn* let_go = [](void* /*data*/, void* hint) {
    note_handover();
    const std::unique_ptr<Loan> loan(static_cast<Loan*>(hint));
    if (loan->sharing != nullptr) loan->sharing->note_io_thread();
  };
  if (is_counted && !has_payload) {
    const auto copy = std::make_shared<std::string>(header);
    return send(socket, {copy->data(), whole, let_go, new Loan{copy, nullptr, receipt}}, false)
               ? whole
               : 0;
  }
  if (!send_frame(socket, header, has_payload)) return 0;
  if (!has_payload) return whole;
  // Rows flow beside the steps, which would be pinned with them.
  if (!std::holds_alternative<protocol::RowRequest>(message) &&
      !std::holds_alternative<protocol::RowReply>(message))
    sharing.note_payload(payload->size * sizeof(float));
  if (ticket) {
    *payload = Payload::copy_of(&*ticket, sizeof *ticket / sizeof(float));
    send_frame(socket, "", true);
  }
  const std::size_t bytes = payload->size * sizeof(float);
  return send(
             socket,
             {payload->data, bytes, let_go, new Loan{std::move(payload->owner), &sharing, receipt}},
             false)
             ? whole
             : 0;
}

std::optional<Message> finish_message(zmq::socket_t& socket, const zmq::message_t& header,
                                      const Redeem& redeem,
                                      const std::function<void(std::size_t)>& note) {
  std::optional<Message> message = protocol::decode_header(header.to_string_view());
  zmq::message_t last;
  std::size_t count = 0;
  if (note) note(header.size());
  for (bool more = header.more(); more; ++count) {
    more = receive_frame(socket, last) && last.more();
    if (note) note(last.size());
  }
  if (count > 0) {
    Payload* payload = message ? protocol::payload_of(*message) : nullptr;
    std::optional<Payload> found;
    if (payload != nullptr && count == 1 && last.size() % sizeof(float) == 0) {
      found = adopt(std::move(last));
    } else if (Ticket ticket; payload != nullptr && count == 2 && last.size() == sizeof ticket) {
      std::memcpy(&ticket, last.data(), sizeof ticket);
      found = redeem(ticket);
    }
    if (found) {
      *payload = std::move(*found);
    } else {
      message.reset();
    }
  }
  note_handover();
  return message;
}

void poll(std::vector<zmq::pollitem_t>& items, Duration patience) {
  const auto limit = std::chrono::ceil<std::chrono::milliseconds>(std::max(patience, Duration{}));
  if (zmq_poll(items.data(), static_cast<int>(items.size()), limit.count()) < 0 && errno != EINTR) {
    throw zmq::error_t();
  }
}

}  // namespace easgd::frames
