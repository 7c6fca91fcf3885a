#include "easgd/transport/listen.h"

#include <arpa/inet.h>
#include <fmt/core.h>
#include <sys/socket.h>

#include <array>

#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd {
namespace {

union SocketAddress {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

}  // namespace

Descriptor listen_on(const Address& address) {
  const bool is_v6 = address.host.find(':') != std::string::npos;
  SocketAddress local{};
  if (is_v6) {
    local.v6 = {.sin6_family = AF_INET6, .sin6_port = htons(address.port)};
    ::inet_pton(AF_INET6, address.host.c_str(), &local.v6.sin6_addr);
  } else {
    local.v4 = {.sin_family = AF_INET, .sin_port = htons(address.port)};
    if (::inet_pton(AF_INET, address.host.c_str(), &local.v4.sin_addr) != 1) {
      local.v4.sin_addr.s_addr = htonl(address.is_loopback() ? INADDR_LOOPBACK : INADDR_ANY);
    }
  }
  Descriptor socket(::socket(local.any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
  const int yes = 1;
  if (socket && ::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &yes, sizeof yes) == 0 &&
      ::bind(socket.get(), &local.any, is_v6 ? sizeof local.v6 : sizeof local.v4) == 0 &&
      ::listen(socket.get(), SOMAXCONN) == 0) {
    return socket;
  }
  const int cause = errno;
  const std::string remedy =
      cause == EADDRINUSE
          ? fmt::format(
                "stop the program that has it (`ss -ltnp 'sport = :{}'` names it), or give "
                "this task another port in the cluster",
                address.port)
          : "check the task's index, and give it an address of this host with a port above 1023";
  throw InputError(fmt::format("cannot listen on {}: {}; {}", address.to_string(),
                               describe_errno(cause), remedy));
}

Address address_of(const Descriptor& socket) {
  SocketAddress local{};
  socklen_t size = sizeof local;
  if (::getsockname(socket.get(), &local.any, &size) != 0) {
    throw Error("cannot read a socket's address: " + describe_errno(errno));
  }
  const bool is_v6 = local.any.sa_family == AF_INET6;
  std::array<char, INET6_ADDRSTRLEN> host{};
  const void* number = is_v6 ? static_cast<void*>(&local.v6.sin6_addr) : &local.v4.sin_addr;
  ::inet_ntop(local.any.sa_family, number, host.data(), host.size());
  return {host.data(), ntohs(is_v6 ? local.v6.sin6_port : local.v4.sin_port)};
}

}  // namespace easgd
