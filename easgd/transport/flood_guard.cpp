#include "easgd/transport/flood_guard.h"

#include <linux/tcp.h>
#include <netinet/in.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

#include <algorithm>
#include <utility>

#include "easgd/protocol/messages.h"

namespace easgd {
namespace {

/// What the process has taken from the socket. 0 where the kernel does not tell.
std::uint64_t bytes_taken(int socket) {
  tcp_info facts{};
  socklen_t size = sizeof facts;
  int waiting = 0;
  if (::getsockopt(socket, IPPROTO_TCP, TCP_INFO, &facts, &size) != 0 ||
      ::ioctl(socket, FIONREAD, &waiting) != 0)
    return 0;
  return facts.tcpi_bytes_received - std::min<std::uint64_t>(facts.tcpi_bytes_received, waiting);
}

}  // namespace

void FloodGuard::note_frame(int socket, std::size_t bytes) {
  constexpr std::size_t kMostFraming = 64;  // With a secret.
  const auto found = connections_.find(socket);
  if (found == connections_.end()) return;
  found->second.read += bytes + kMostFraming;
  found->second.was_read = true;
}

int FloodGuard::close_endless() {
  constexpr std::uint64_t kLongestMessage = 2 * protocol::kMaxChunkBytes + (1U << 16U);
  int closed = 0;
  for (auto& [socket, own] : connections_) {
    if (!std::exchange(own.was_read, false) && own.arrived > own.read + kLongestMessage) {
      const linger reset{1, 0};  // So that its sender learns of it at once.
      ::setsockopt(socket, SOL_SOCKET, SO_LINGER, &reset, sizeof reset);
      ::shutdown(socket, SHUT_RDWR);
      own.read = own.arrived;
      ++closed;
    }
    own.arrived = bytes_taken(socket);
    own.read = std::min(own.read, own.arrived);
  }
  return closed;
}

bool FloodGuard::has_room(const std::string& route) const {
  constexpr std::size_t kMostUnread = std::size_t{64} << 20U;
  const auto found = unread_.find(route);
  return found == unread_.end() || *found->second <= kMostUnread;
}

std::shared_ptr<void> FloodGuard::count_answer(const std::string& route, std::size_t bytes) {
  auto& unread = unread_[route];
  if (!unread) unread = std::make_shared<std::atomic<std::size_t>>();
  *unread += bytes;
  return {unread.get(), [unread, bytes](void* /*unused*/) { *unread -= bytes; }};
}

void FloodGuard::tidy() {
  std::erase_if(unread_, [](const auto& each) { return *each.second == 0; });
}

}  // namespace easgd
