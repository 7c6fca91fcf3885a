#include "easgd/transport/probe.h"

#include <netdb.h>
#include <sys/socket.h>

#include <array>
#include <cstring>

#include "easgd/base/file.h"
#include "easgd/base/text.h"
#include "easgd/transport/frames.h"

namespace easgd {
namespace {

constexpr timeval kPatience{.tv_sec = 2};

struct Greeting {
  bool connected = false;
  std::string mechanism;  ///< "NULL" or "CURVE", if ZeroMQ answered.
  std::string trouble;
};

/// Starts ZeroMQ's greeting (ZMTP 3, RFC 23), which makes the server name its mechanism.
Greeting greet(const addrinfo& peer) {
  const Descriptor socket(::socket(peer.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0));
  for (const int option : {SO_SNDTIMEO, SO_RCVTIMEO}) {
    ::setsockopt(socket.get(), SOL_SOCKET, option, &kPatience, sizeof kPatience);
  }
  if (!socket || ::connect(socket.get(), peer.ai_addr, peer.ai_addrlen) != 0) {
    return {.trouble = errno == EINPROGRESS ? "no answer from its host"
                                            : lower_case(describe_errno(errno))};
  }
  constexpr std::array<std::uint8_t, 12> kOpening{0xff, 0, 0, 0, 0, 0, 0, 0, 1, 0x7f, 3, 0};
  std::array<char, 32> answer{};
  ::send(socket.get(), kOpening.data(), kOpening.size(), MSG_NOSIGNAL);
  if (::recv(socket.get(), answer.data(), answer.size(), MSG_WAITALL) != std::ssize(answer) ||
      answer[9] != 0x7f) {
    return {.connected = true, .trouble = "its port is open, but no running server answers there"};
  }
  answer.back() = 0;
  return {.connected = true, .mechanism = &answer[kOpening.size()]};
}

bool handshake_fails(const Address& numeric, const Secret& secret) {
  zmq::context_t context;
  zmq::socket_t socket = frames::make_dealer(context, secret);
  zmq::socket_t events = frames::make_socket(context, zmq::socket_type::pair, 0);
  zmq_socket_monitor(socket.handle(), "inproc://events",
                     ZMQ_EVENT_HANDSHAKE_SUCCEEDED | ZMQ_EVENT_HANDSHAKE_FAILED_NO_DETAIL |
                         ZMQ_EVENT_HANDSHAKE_FAILED_PROTOCOL | ZMQ_EVENT_HANDSHAKE_FAILED_AUTH);
  events.connect("inproc://events");
  socket.set(zmq::sockopt::ipv6, numeric.is_v6());
  socket.connect("tcp://" + numeric.to_string());
  std::vector<zmq::pollitem_t> items{{events.handle(), 0, ZMQ_POLLIN, 0}};
  frames::poll(items, std::chrono::seconds(kPatience.tv_sec));
  std::uint16_t event = ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
  if (zmq::message_t frame; frames::receive_frame(events, frame))
    std::memcpy(&event, frame.data(), sizeof event);
  zmq_socket_monitor(socket.handle(), nullptr, 0);
  return event != ZMQ_EVENT_HANDSHAKE_SUCCEEDED;
}

std::string secret_trouble(const addrinfo& peer, const Address& numeric,
                           const std::string& mechanism, const Secret& secret) {
  const std::string remedy = "; give every task the same network.secret_file or EASGD_SECRET";
  if (mechanism == "CURVE" && !secret)
    return "it has a job secret, and this task has none" + remedy;
  if (mechanism == "NULL" && secret) return "it has no job secret, and this task has one" + remedy;
  // A server that dies also breaks a handshake off, so it has to be there afterwards.
  const bool differs = mechanism == "CURVE" && handshake_fails(numeric, secret) &&
                       greet(peer).mechanism == mechanism && handshake_fails(numeric, secret);
  return differs ? "it has another job's secret" + remedy : "";
}

}  // namespace

Finding probe(const Address& address, const Secret& secret) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  const int status =
      ::getaddrinfo(address.host.c_str(), std::to_string(address.port).c_str(), &hints, &found);
  if (status != 0) return {.trouble = "its name does not resolve yet"};
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(found, ::freeaddrinfo);

  Finding finding;
  for (const addrinfo* peer = found; peer != nullptr; peer = peer->ai_next) {
    std::array<char, NI_MAXHOST> host{};
    ::getnameinfo(peer->ai_addr, peer->ai_addrlen, host.data(), host.size(), nullptr, 0,
                  NI_NUMERICHOST);
    const Address numeric{host.data(), address.port};
    const Greeting greeting = greet(*peer);
    if (!finding.numeric || greeting.connected || peer->ai_family == AF_INET)
      finding = {numeric, greeting.trouble};
    if (!greeting.connected) continue;
    const std::string trouble = secret_trouble(*peer, numeric, greeting.mechanism, secret);
    return trouble.empty() ? finding : Finding{numeric, trouble, true};
  }
  return finding;
}

}  // namespace easgd
