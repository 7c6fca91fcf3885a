#include "easgd/metrics/http_module.h"

#include "easgd/error.h"
#include "easgd/transport/http_server.h"

int easgd_serve_metrics(const char* host, int port, std::string (*page)(),
                        std::shared_ptr<void>& server) {
  const auto answer = [page](std::string_view method, std::string_view path) {
    return path == "/metrics" && (method == "GET" || method == "HEAD")
               ? easgd::HttpAnswer{200, page(), easgd::kPrometheusText}
               : easgd::HttpAnswer{404, "", "text/plain"};
  };
  try {
    const auto made =
        std::make_shared<easgd::HttpServer>(host, port, easgd::HttpServer::Routes{answer});
    server = made;
    return made->port();
  } catch (const easgd::InputError&) {
    return -1;
  }
}
