#include "easgd/transport/http_server.h"

#include <microhttpd.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/resource.h>
#include <unistd.h>
#include <zlib.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <cstring>
#include <list>
#include <mutex>
#include <thread>
#include <utility>

#include "easgd/base/time.h"
#include "easgd/error.h"

namespace easgd {
namespace {

using namespace std::chrono_literals;

constexpr unsigned kIdleSeconds = 75;  // Longer than load balancers keep a connection.
constexpr Duration kTimeToUpload = 60s;
constexpr std::size_t kMostConnections = 4096;
/// Of bodies and answers together. Small requests may go on to half as much again.
constexpr std::size_t kMostHeldBytes = std::size_t{192} << 20U;
constexpr std::size_t kSmallBodyBytes = std::size_t{16} << 10U;

/// Gives the socket and its port.
std::pair<int, int> listen_for_http(const std::string& host, int port) {
  const addrinfo wishes{.ai_flags = AI_PASSIVE, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  int cause = 0;
  if (::getaddrinfo(host.c_str(), std::to_string(port).c_str(), &wishes, &found) != 0)
    found = nullptr;
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(found, ::freeaddrinfo);
  for (; found != nullptr && cause != EADDRINUSE; found = found->ai_next) {
    const int socket = ::socket(found->ai_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (socket < 0) continue;
    const int on = 1;
    ::setsockopt(socket, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
    sockaddr_in6 own{};  // Both families keep the port in the same place.
    socklen_t size = sizeof own;
    if (::bind(socket, found->ai_addr, found->ai_addrlen) == 0 &&
        ::listen(socket, SOMAXCONN) == 0 &&
        ::getsockname(socket, reinterpret_cast<sockaddr*>(&own), &size) == 0)
      return {socket, ntohs(own.sin6_port)};
    cause = errno;
    ::close(socket);
  }
  throw InputError(cause == EADDRINUSE || cause == EACCES ? std::strerror(cause)
                                                          : "it is no address of this machine");
}

std::string_view header_of(MHD_Connection* connection, const char* name) {
  const char* value = MHD_lookup_connection_value(connection, MHD_HEADER_KIND, name);
  return value != nullptr ? value : "";
}

/// Nothing if it is damaged. It stops once it is over `most`.
std::optional<std::string> inflated(std::string& body, std::size_t most) {
  constexpr int kGzipOrZlib = 15 + 32;
  z_stream stream{.next_in = reinterpret_cast<Bytef*>(body.data()),
                  .avail_in = static_cast<uInt>(body.size())};
  std::string plain;
  std::array<char, 1 << 16> block{};
  int code = inflateInit2(&stream, kGzipOrZlib);
  while (code == Z_OK && plain.size() <= most) {
    stream.next_out = reinterpret_cast<Bytef*>(block.data());
    stream.avail_out = block.size();
    code = inflate(&stream, Z_NO_FLUSH);
    plain.append(block.data(), block.size() - stream.avail_out);
  }
  inflateEnd(&stream);
  return code == Z_OK || code == Z_STREAM_END ? std::optional(std::move(plain)) : std::nullopt;
}

/// A form's other fields mean nothing here. Nothing unless it is whole, and has at most one file.
/// The library's own reader refuses some boundaries that the standard allows.
std::optional<std::string> file_in_form(std::string_view type, std::string_view body) {
  constexpr std::size_t kAbsent = std::string_view::npos;
  constexpr std::size_t kLongestBoundary = 70;
  const std::size_t named_at = type.find("boundary=");
  if (named_at == kAbsent) return std::nullopt;
  std::string_view boundary = type.substr(named_at + std::strlen("boundary="));
  if (boundary.starts_with('"')) boundary.remove_prefix(1);
  const std::string mark =
      "\r\n--" +
      std::string(boundary.substr(0, std::min(boundary.find_first_of("\";"), kLongestBoundary)));
  std::optional<std::string> file;
  // The first mark needs no line end before it.
  for (std::size_t at = body.find(mark.substr(2)), skipped = mark.size() - 2; at != kAbsent;
       skipped = mark.size()) {
    body.remove_prefix(at + skipped);
    if (body.starts_with("--")) return file.value_or("");
    const std::string_view part = body.substr(0, at = body.find(mark));
    const std::size_t content = part.find("\r\n\r\n");
    const std::string_view headers = part.substr(0, content);
    if (headers.find("filename") == kAbsent || headers.find("filename=\"\"") != kAbsent) continue;
    if (file || content == kAbsent) break;
    file = part.substr(content + 4);
  }
  return std::nullopt;
}

}  // namespace

class HttpServer::State {
 public:
  State(const std::string& host, int asked, Routes routes) : routes_(std::move(routes)) {
    const auto [socket, found] = listen_for_http(host, asked);
    port = found;
    rlimit files{};
    ::getrlimit(RLIMIT_NOFILE, &files);
    most_connections_ = std::clamp<std::size_t>(files.rlim_cur / 2, 8, kMostConnections);
    daemon_ = MHD_start_daemon(
        MHD_USE_EPOLL_INTERNAL_THREAD | MHD_ALLOW_SUSPEND_RESUME, 0, nullptr, nullptr, on_request,
        this, MHD_OPTION_LISTEN_SOCKET, socket, MHD_OPTION_CONNECTION_TIMEOUT, kIdleSeconds,
        MHD_OPTION_CONNECTION_LIMIT, static_cast<unsigned>(most_connections_ * 3 / 2),
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, this, MHD_OPTION_NOTIFY_COMPLETED,
        on_completion, this, MHD_OPTION_END);
    if (daemon_ == nullptr) throw InputError("the HTTP library cannot start");
  }
  State(const State&) = delete;
  State& operator=(const State&) = delete;

  ~State() {
    std::unique_lock lock(taking_);
    is_stopping_ = true;
    lock.unlock();
    while (unanswered_ > 0) std::this_thread::sleep_for(1ms);
    for (const Instant end = Clock::now() + 2s; unsent_ > 0 && Clock::now() < end;)
      std::this_thread::sleep_for(1ms);
    MHD_stop_daemon(daemon_);
  }

  int port = 0;

 private:
  struct Exchange {
    Instant began_at = Clock::now();
    std::string body;
    std::optional<HttpAnswer> answer;
    std::size_t received = 0;
    std::size_t held = 0;
    bool was_taken = false;
  };

  /// Their sockets, with the one that has gone longest without a request first. -1 once shut down.
  using Queue = std::list<int>;

  static Queue::iterator& place_of(void* context) {
    return *static_cast<Queue::iterator*>(context);
  }

  /// At the limit, a newcomer takes the place of the stalest, so that a health check gets in.
  static void on_connection(void* state, MHD_Connection* connection, void** context,
                            MHD_ConnectionNotificationCode code) {
    State& self = *static_cast<State*>(state);
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
      (*place_of(*context) < 0 ? self.closing_ : self.open_).erase(place_of(*context));
      delete &place_of(*context);
    } else {
      if (self.open_.size() >= self.most_connections_) {
        ::shutdown(std::exchange(self.open_.front(), -1), SHUT_RDWR);
        self.closing_.splice(self.closing_.end(), self.open_, self.open_.begin());
      }
      const int socket =
          MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
      *context = new Queue::iterator(self.open_.insert(self.open_.end(), socket));
    }
  }

  static void on_completion(void* state, MHD_Connection* /*connection*/, void** context,
                            MHD_RequestTerminationCode /*code*/) {
    State& self = *static_cast<State*>(state);
    const std::unique_ptr<Exchange> exchange(
        static_cast<Exchange*>(std::exchange(*context, nullptr)));
    if (!exchange) return;
    self.held_ -= exchange->held;
    self.unsent_ -= exchange->was_taken ? 1 : 0;
  }

  static MHD_Result on_request(void* state, MHD_Connection* connection, const char* path,
                               const char* method, const char* /*version*/, const char* bytes,
                               std::size_t* count, void** context) {
    State& self = *static_cast<State*>(state);
    try {
      if (*context == nullptr) {
        *context = new Exchange{.answer = self.routes_.answer(method, path)};
        return self.begin(connection, *static_cast<Exchange*>(*context));
      }
      Exchange& exchange = *static_cast<Exchange*>(*context);
      if (*count > 0) return self.add(exchange, {bytes, std::exchange(*count, 0)});
      return !exchange.answer && self.hand_over(connection, exchange)
                 ? MHD_YES
                 : self.send(connection, exchange);
    } catch (const std::exception&) {
      return MHD_NO;
    }
  }

  void refuse_as_too_long(Exchange& exchange) const {
    exchange.answer =
        routes_.refuse(413, "the request is over the limit of " +
                                std::to_string(routes_.max_body_bytes >> 20U) + " MiB");
  }

  MHD_Result begin(MHD_Connection* connection, Exchange& exchange) {
    const Queue::iterator place = place_of(
        MHD_get_connection_info(connection, MHD_CONNECTION_INFO_SOCKET_CONTEXT)->socket_context);
    if (*place >= 0) open_.splice(open_.end(), open_, place);
    const std::size_t length =
        std::strtoull(std::string(header_of(connection, "Content-Length")).c_str(), nullptr, 10);
    if (!exchange.answer && length > routes_.max_body_bytes) refuse_as_too_long(exchange);
    // A client that is still sending may never see an early answer, so a modest body is read first.
    const bool answers_now = exchange.answer && (length > 4 * routes_.max_body_bytes ||
                                                 !header_of(connection, "Expect").empty());
    return answers_now ? send(connection, exchange) : MHD_YES;
  }

  void hold(Exchange& exchange, std::size_t bytes) {
    held_ += bytes;
    held_ -= std::exchange(exchange.held, bytes);
  }

  /// Refuses a body that has grown too large for the request, or for the server.
  void weigh(Exchange& exchange, std::size_t size) {
    const std::size_t most = kMostHeldBytes + (size <= kSmallBodyBytes ? kMostHeldBytes / 2 : 0);
    if (size > routes_.max_body_bytes) {
      refuse_as_too_long(exchange);
    } else if (held_ - exchange.held + size > most) {
      exchange.answer = routes_.refuse(429, "too many large requests are under way; try again");
    }
    hold(exchange, exchange.answer ? 0 : size);
    if (exchange.answer) std::string().swap(exchange.body);
  }

  MHD_Result add(Exchange& exchange, std::string_view bytes) {
    exchange.received += bytes.size();
    if (!exchange.answer) weigh(exchange, exchange.received);
    if (!exchange.answer) exchange.body += bytes;
    return exchange.received > 4 * routes_.max_body_bytes ||
                   Clock::now() - exchange.began_at > kTimeToUpload
               ? MHD_NO
               : MHD_YES;
  }

  void unpack(MHD_Connection* connection, Exchange& exchange) {
    const auto replace = [&](std::optional<std::string> body, const char* reason) {
      if (!body) exchange.answer = routes_.refuse(400, reason);
      if (body) weigh(exchange, (exchange.body = std::move(*body)).size());
    };
    const std::string_view encoding = header_of(connection, "Content-Encoding");
    if (!encoding.empty() && encoding != "identity")
      replace(inflated(exchange.body, routes_.max_body_bytes),
              "the body is not whole gzip or deflate data");
    const std::string_view type = header_of(connection, "Content-Type");
    if (!exchange.answer && type.starts_with("multipart/form-data"))
      replace(file_in_form(type, exchange.body), "send one file at a time, in a whole form");
  }

  /// False if it has been refused.
  bool hand_over(MHD_Connection* connection, Exchange& exchange) {
    unpack(connection, exchange);
    const std::lock_guard lock(taking_);
    if (is_stopping_) exchange.answer = routes_.refuse(503, "the server is stopping");
    if (exchange.answer) return false;
    exchange.was_taken = true;
    ++unanswered_;
    ++unsent_;
    MHD_suspend_connection(connection);
    routes_.take(std::move(exchange.body), [this, connection, &exchange](HttpAnswer answer) {
      hold(exchange, answer.body.size());
      exchange.answer = std::move(answer);
      MHD_resume_connection(connection);
      --unanswered_;
    });
    return true;
  }

  /// The exchange keeps the body until it has been sent.
  MHD_Result send(MHD_Connection* connection, Exchange& exchange) const {
    HttpAnswer& answer = *exchange.answer;
    MHD_Response* response = MHD_create_response_from_buffer(answer.body.size(), answer.body.data(),
                                                             MHD_RESPMEM_PERSISTENT);
    MHD_add_response_header(response, "Content-Type", answer.type);
    if (answer.allowed_method != nullptr)
      MHD_add_response_header(response, "Allow", answer.allowed_method);
    for (const auto& [name, value] : routes_.headers)
      MHD_add_response_header(response, name, value);
    const MHD_Result result = MHD_queue_response(connection, answer.status, response);
    MHD_destroy_response(response);
    return result;
  }

  Routes routes_;
  std::size_t most_connections_ = 0;
  Queue open_;
  Queue closing_;
  std::atomic<std::size_t> held_{0};
  std::atomic<int> unanswered_{0};
  std::atomic<int> unsent_{0};
  std::mutex taking_;
  bool is_stopping_ = false;
  MHD_Daemon* daemon_ = nullptr;
};

HttpServer::HttpServer(const std::string& host, int port, Routes routes)
    : state_(std::make_unique<State>(host, port, std::move(routes))) {}

HttpServer::~HttpServer() = default;

int HttpServer::port() const { return state_->port; }

}  // namespace easgd
