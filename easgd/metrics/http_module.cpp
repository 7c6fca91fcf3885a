#include "easgd/metrics/http_module.h"

#include <thread>

#include "easgd/transport/http_server.h"

namespace {

struct Running {
  httplib::Server server;
  std::jthread thread;

  ~Running() { server.stop(); }
};

}  // namespace

int easgd_serve_metrics(const char* host, int port, std::string (*page)(),
                        std::shared_ptr<void>& server) {
  const auto made = std::make_shared<Running>();
  made->server.new_task_queue = [] { return new httplib::ThreadPool(2); };
  made->server.set_payload_max_length(0);
  made->server.set_read_timeout(1);
  made->server.Get("/metrics", [page](const httplib::Request&, httplib::Response& response) {
    response.set_content(page(), "text/plain; version=0.0.4; charset=utf-8");
  });
  server = made;
  return easgd::start_http(made->server, host, port, made->thread);
}
