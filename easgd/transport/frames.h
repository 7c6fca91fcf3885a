#pragma once

// What both ends do with ZeroMQ's sockets. Nothing here blocks without a deadline: what cannot be
// sent at once is dropped, as the protocol allows, and so is whatever arrives malformed.

#include <zmq.hpp>

#if defined(__SANITIZE_THREAD__)
#include <sanitizer/tsan_interface.h>
#endif

#include <functional>
#include <optional>
#include <vector>

#include "easgd/protocol/messages.h"
#include "easgd/transport/core_sharing.h"
#include "easgd/transport/secret.h"
#include "easgd/transport/shared_slots.h"

namespace easgd::frames {

/// Tells ThreadSanitizer that memory has passed between threads inside ZeroMQ, where it cannot see.
inline void note_handover() {
#if defined(__SANITIZE_THREAD__)
  static char channel;
  __tsan_acquire(&channel);
  __tsan_release(&channel);
#endif
}

zmq::socket_t make_socket(zmq::context_t& context, zmq::socket_type type, int linger_ms);
/// Not yet connected. It queues nothing for a peer that is away.
zmq::socket_t make_dealer(zmq::context_t& context, const Secret& secret);

bool send_frame(zmq::socket_t& socket, std::string_view bytes, bool more);
bool receive_frame(zmq::socket_t& socket, zmq::message_t& frame);
bool has_message(zmq::socket_t& socket);

/// The payload is not copied. With a ticket, an empty frame and the ticket go in its place. Gives
/// the bytes of the header and the payload, or 0 if it was dropped. `receipt_for` is told the size
/// of a large one, and what it gives lives until that has been sent.
std::size_t send_message(zmq::socket_t& socket, protocol::Message& message, CoreSharing& sharing,
                         const std::optional<Ticket>& ticket,
                         const std::function<std::shared_ptr<void>(std::size_t)>& receipt_for = {});

using Redeem = std::function<std::optional<protocol::Payload>(const Ticket&)>;
/// Reads the rest of the message that `header` starts, and tells `note` each frame's size.
std::optional<protocol::Message> finish_message(zmq::socket_t& socket, const zmq::message_t& header,
                                                const Redeem& redeem,
                                                const std::function<void(std::size_t)>& note = {});

void poll(std::vector<zmq::pollitem_t>& items, Duration patience);

}  // namespace easgd::frames
