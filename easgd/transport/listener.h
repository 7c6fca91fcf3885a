#pragma once

#include <functional>
#include <memory>
#include <string>

#include "easgd/base/file.h"
#include "easgd/protocol/messages.h"
#include "easgd/transport/emulated_link.h"
#include "easgd/transport/secret.h"

namespace easgd {

/// A server's end of its links. It drops what it cannot send at once, and what arrives malformed.
class Listener {
 public:
  /// A route names the connection that a message came by.
  using Handler = std::function<void(protocol::Message, const std::string& route)>;

  /// Takes a socket from `listen_on`. With a secret, it admits only those who hold the same.
  /// An emulated link carries only trainers' messages, so that watching a job does not slow it.
  Listener(Descriptor socket, const Secret& secret, const std::optional<Emulation>& emulation = {});
  /// Gives the last answers a moment to leave.
  ~Listener();

  /// Waits up to `patience` for messages, then hands over a bounded number of them.
  void serve(Duration patience, const Handler& handler);
  void send(const std::string& route, protocol::Message message);

 private:
  struct State;

  void send_now(const std::string& route, protocol::Message& message);
  void send_due();

  std::unique_ptr<State> state_;
};

}  // namespace easgd
