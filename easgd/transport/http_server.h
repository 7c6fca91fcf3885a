#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace easgd {

inline constexpr const char* kPrometheusText = "text/plain; version=0.0.4; charset=utf-8";

struct HttpAnswer {
  int status = 200;
  std::string body;
  const char* type = "application/json";
  const char* allowed_method = nullptr;  ///< For a 405.
};

/// HTTP/1.1 with connections that are kept alive. One thread tends them all, so a slow or idle
/// client holds up no other, and the memory that all of them can take is bounded.
class HttpServer {
 public:
  /// To be called once, on any thread.
  using Reply = std::function<void(HttpAnswer)>;

  /// They are called on the server's thread, and must not block.
  struct Routes {
    /// Gives nothing for a request whose body is to go to `take`.
    std::function<std::optional<HttpAnswer>(std::string_view method, std::string_view path)> answer;
    /// The body is decompressed, and of a form it is the one file.
    std::function<void(std::string body, Reply reply)> take;
    /// Words a refusal of such a body.
    std::function<HttpAnswer(int status, const std::string& reason)> refuse;
    std::size_t max_body_bytes = 0;
    std::vector<std::pair<const char*, const char*>> headers;  ///< Of every answer.
  };

  /// Port 0 takes a free one. Throws InputError, with the cause alone.
  HttpServer(const std::string& host, int port, Routes routes);
  HttpServer(const HttpServer&) = delete;
  HttpServer& operator=(const HttpServer&) = delete;
  /// It takes no more bodies, waits for every Reply, and gives clients a moment to read them.
  ~HttpServer();

  int port() const;

 private:
  class State;
  std::unique_ptr<State> state_;
};

}  // namespace easgd
