#pragma once

// Messages over ZeroMQ. Nothing here blocks without a deadline: what cannot be sent at once is
// dropped, as the protocol allows, and so is whatever arrives malformed. Payloads are not copied.

#include <functional>
#include <memory>
#include <optional>
#include <vector>

#include "easgd/base/file.h"
#include "easgd/base/time.h"
#include "easgd/cluster.h"
#include "easgd/protocol/messages.h"

namespace easgd {

/// A server's end.
class Listener {
 public:
  using Handler = std::function<std::optional<protocol::Message>(protocol::Message)>;

  /// Takes a socket from `listen_on`.
  explicit Listener(Descriptor socket);
  /// Gives the last answers a moment to leave.
  ~Listener();

  /// Waits up to `patience` for messages, then answers a bounded number of them.
  void serve(Duration patience, const Handler& handler);

 private:
  struct State;
  std::unique_ptr<State> state_;
};

/// A client's end: a connection to each shard, made and remade in the background. One thread at a
/// time may use it, except for `wake`.
class Connections {
 public:
  explicit Connections(const std::vector<Address>& shards);
  /// Returns once ZeroMQ has let go of all borrowed payloads.
  ~Connections();

  void send(std::size_t shard, protocol::Message message);
  std::optional<protocol::Message> receive(std::size_t shard);
  /// Starts a connection afresh, dropping what is queued on it.
  void reconnect(std::size_t shard);

  /// Returns when a message may have come, `wake` was called, or `patience` has passed.
  void wait(Duration patience);
  void wake();

  /// Whether ZeroMQ may still read a borrowed payload.
  bool borrowing() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace easgd
