#pragma once

#include <memory>
#include <optional>
#include <vector>

#include "easgd/cluster.h"
#include "easgd/protocol/messages.h"
#include "easgd/transport/emulated_link.h"
#include "easgd/transport/secret.h"

namespace easgd {

/// Where a job's center is, and what lets one in.
struct Servers {
  std::vector<Address> addresses;
  Secret secret;
  std::optional<Emulation> emulation;  ///< Of this client's link.
};

/// A client's end: a connection to each shard, made and remade in the background, with its name
/// looked up afresh. Express heartbeats get a second one when they first need it. One thread at a
/// time may use it, except for `wake`.
class Connections {
 public:
  explicit Connections(const Servers& servers);
  /// Returns once ZeroMQ has let go of all borrowed payloads.
  ~Connections();

  /// False if there is no connection, and the message was dropped.
  bool send(std::size_t shard, protocol::Message message);
  /// It sees only what `wait` has seen come. A server with another secret cannot say so itself, and
  /// gets a refusal made up for it.
  std::optional<protocol::Message> receive(std::size_t shard);
  /// Starts a connection afresh, dropping what is queued on it. It may look the name up again.
  void reconnect(std::size_t shard, bool looks_up = false);

  /// Returns when a message may have come, `wake` was called, or `patience` has passed.
  void wait(Duration patience);
  void wake();

  /// Whether ZeroMQ may still read a borrowed payload.
  bool borrowing(std::size_t shard) const;
  /// Of all messages so far, both ways, with tensors that went through shared memory.
  std::uint64_t bytes() const;
  /// The processor time that ZeroMQ's thread has taken. Any thread may ask.
  Duration io_time() const;
  /// Why there is no connection, if that is known.
  const std::string& trouble(std::size_t shard) const;

 private:
  struct Line;
  struct State;

  void look_into(std::size_t shard);
  /// Sockets are numbered by shard, and then come the express ones.
  void open(std::size_t index);
  bool send_now(std::size_t shard, protocol::Message& message);
  std::optional<protocol::Message> receive_now(std::size_t shard);
  void run_emulation();

  std::unique_ptr<State> state_;
};

}  // namespace easgd
