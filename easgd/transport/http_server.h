#pragma once

#include <httplib.h>

#include <string>
#include <thread>

namespace easgd {

/// Has `server` listen on `thread`, and gives its port; or -1, with errno set if there is a cause.
/// Port 0 takes a free one.
inline int start_http(httplib::Server& server, const std::string& host, int asked,
                      std::jthread& thread) {
  // The library's own options would let a second server take half of this one's requests.
  server.set_socket_options([](int socket) {
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  });
  server.set_tcp_nodelay(true);
  // A connection holds a thread, and one that was refused may have a body left unread.
  server.set_keep_alive_max_count(1);
  server.set_keep_alive_timeout(2);
  errno = 0;
  const int port = asked == 0                         ? server.bind_to_any_port(host)
                   : server.bind_to_port(host, asked) ? asked
                                                      : -1;
  if (port < 0) return port;
  thread = std::jthread([&server] { server.listen_after_bind(); });
  while (!server.is_running()) std::this_thread::yield();
  return port;
}

}  // namespace easgd
