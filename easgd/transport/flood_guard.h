#pragma once

#include <atomic>
#include <cstdint>
#include <map>
#include <memory>
#include <string>

namespace easgd {

/// Bounds what one client can make a listener hold. ZeroMQ's own limits count whole messages, so
/// they stop neither a message that never ends nor a thousand large answers that are never read.
class FloodGuard {
 public:
  // Connections go by their descriptors.
  void note_opened(int socket) { connections_[socket] = {}; }
  void note_closed(int socket) { connections_.erase(socket); }
  std::size_t connections() const { return connections_.size(); }
  /// For each frame that is read.
  void note_frame(int socket, std::size_t bytes);
  /// Closes the connections that have sent more than any message holds, and no whole one. Call it
  /// only if each connection has had a turn to be read since the last call. Gives their number.
  int close_endless();

  /// False while a client leaves so much unread that further answers are dropped.
  bool has_room(const std::string& route) const;
  /// Counts an answer as unread for as long as the result lives.
  std::shared_ptr<void> count_answer(const std::string& route, std::size_t bytes);
  /// Forgets the routes with nothing unread.
  void tidy();

 private:
  struct Connection {
    std::uint64_t arrived = 0;  ///< Bytes, as of the last look.
    std::uint64_t read = 0;
    bool was_read = false;
  };

  std::map<int, Connection> connections_;
  std::map<std::string, std::shared_ptr<std::atomic<std::size_t>>> unread_;
};

}  // namespace easgd
