// The floor for an exchange: the same arithmetic over a bare TCP connection between two processes,
// with no headers, retries or threads.

#include <arpa/inet.h>
#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <span>

#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/metrics/timings.h"
#include "easgd/transport/listen.h"
#include "kernels/cpu/flat.h"

namespace easgd {
namespace {

void require(bool good, const char* action) {
  if (!good) throw Error(std::string(action) + " failed: " + describe_errno(errno));
}

/// Zeros that last as long as the process, in whole pages, which are huge if they can be. A block
/// from malloc starts 16 bytes into its page, where Zen 3 copies from a socket at a fraction of its
/// speed.
std::span<float> map_floats(std::size_t count) {
  const std::size_t bytes = count * sizeof(float);
  void* pages = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  require(pages != MAP_FAILED, "mmap");
  ::madvise(pages, bytes, MADV_HUGEPAGE);
  return {static_cast<float*>(pages), count};
}

void serve(const Descriptor& socket, std::size_t size, std::size_t chunk) {
  const std::span<float> center = map_floats(size);
  const std::span<float> buffer = map_floats(chunk);
  const auto bytes = static_cast<ssize_t>(chunk * sizeof(float));
  for (std::size_t at = 0; ::recv(socket.get(), buffer.data(), bytes, MSG_WAITALL) == bytes;
       at = (at + chunk) % size) {
    kernels::cpu::elastic_pull(&center[at], buffer.data(), 0.3F, chunk);
    require(::send(socket.get(), buffer.data(), bytes, 0) == bytes, "send");
  }
}

void exchange(const Descriptor& socket, std::span<float> weights, std::span<float> buffer,
              std::size_t in_flight) {
  const std::size_t chunk_bytes = buffer.size() * sizeof(float);
  const std::size_t total = weights.size() * sizeof(float);
  for (std::size_t sent = 0, received = 0; received < total;) {
    const std::size_t limit = std::min(total, (received / chunk_bytes + in_flight) * chunk_bytes);
    const ssize_t wrote = sent == limit
                              ? 0
                              : ::send(socket.get(), reinterpret_cast<char*>(weights.data()) + sent,
                                       limit - sent, MSG_DONTWAIT);
    sent += std::max<ssize_t>(wrote, 0);
    const std::size_t have = received % chunk_bytes;
    const ssize_t got = ::recv(socket.get(), reinterpret_cast<char*>(buffer.data()) + have,
                               chunk_bytes - have, sent == limit ? 0 : MSG_DONTWAIT);
    require(got > 0 || (got < 0 && errno == EAGAIN), "recv");
    received += std::max<ssize_t>(got, 0);
    if (got > 0 && received % chunk_bytes == 0) {
      kernels::cpu::mix(&weights[(received - chunk_bytes) / sizeof(float)], 1, buffer.data(), -1,
                        buffer.size());
    }
  }
}

ExitCode run(const std::vector<std::string>& arguments) {
  const auto flags =
      Flags::parse({"plain-sockets", "", "Times exchanges over bare TCP.", "plain-sockets --mib 64",
                    with_timing_flags({{"mib", "N", "The model's size"},
                                       {"chunks-a-mib", "N", "A power of two"},
                                       {"in-flight", "N", "Chunks"}})},
                   arguments);
  if (!flags) return ExitCode::kFinished;
  const std::size_t size = std::size_t{1 << 18} * flags->integer("mib", 1, 1 << 14).value_or(64);
  const std::size_t chunk = (1 << 18) / flags->integer("chunks-a-mib", 1, 64).value_or(4);
  const std::size_t in_flight = flags->integer("in-flight", 1, 64).value_or(2);
  if (size % chunk != 0) throw InputError("--chunks-a-mib must be a power of two");

  const Descriptor listener = listen_on({"127.0.0.1", 0});
  const sockaddr_in address{
      AF_INET, htons(address_of(listener).port), {htonl(INADDR_LOOPBACK)}, {}};
  const int opened = ::socket(AF_INET, SOCK_STREAM, 0);
  if (opened < 0) throw Error("socket failed: " + describe_errno(errno));
  Descriptor client(opened);
  require(::connect(opened, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0,
          "connect");
  ::fcntl(listener.get(), F_SETFL, 0);
  const Descriptor server(::accept(listener.get(), nullptr, nullptr));
  const int yes = 1;
  for (const int end : {client.get(), server.get()}) {
    require(::setsockopt(end, IPPROTO_TCP, TCP_NODELAY, &yes, sizeof yes) == 0, "setsockopt");
  }
  const pid_t child = ::fork();
  require(child >= 0, "fork");
  if (child == 0) {
    client = Descriptor();
    serve(server, size, chunk);
    return ExitCode::kFinished;
  }

  const std::span<float> weights = map_floats(size);
  std::ranges::fill(weights, 1.0F);
  const std::span<float> buffer = map_floats(chunk);
  const Figures figures = time_repeats(flags->integer("repeats", 1, 1 << 20).value_or(30),
                                       [&] { exchange(client, weights, buffer, in_flight); });
  client = Descriptor();
  ::waitpid(child, nullptr, 0);
  if (weights.back() > 0.7F || weights.back() != weights.front()) throw Error("wrong result");
  print_figures(*flags, figures);
  return ExitCode::kFinished;
}

}  // namespace
}  // namespace easgd

int main(int argc, char** argv) {
  return easgd::run_program([&] { return easgd::run({argv + 1, argv + argc}); });
}
