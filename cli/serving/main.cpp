#include <fmt/format.h>

#include <cstdio>

#include "cli/serving/batcher.h"
#include "cli/serving/follower.h"
#include "cli/serving/usage.h"
#include "easgd/base/limits.h"
#include "easgd/base/log.h"
#include "easgd/base/object_store.h"
#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"
#include "easgd/config/plugins.h"

namespace easgd::cli {
namespace {

using namespace std::chrono_literals;

constexpr const char* kPage =
#include <page.html.inc>
    ;

HttpServer::Routes routes_of(Batcher& batcher, Meter& meter, std::size_t max_body_bytes) {
  const auto answer = [&](std::string_view method,
                          std::string_view path) -> std::optional<HttpAnswer> {
    if (path == "/predict") {
      if (method == "POST") return std::nullopt;
      HttpAnswer wrong = refusal(405, "POST an image or JSON here");
      wrong.allowed_method = "POST";
      return wrong;
    }
    if (method == "GET" || method == "HEAD") {
      if (path == "/") return HttpAnswer{200, kPage, "text/html; charset=utf-8"};
      if (path == "/healthz") return HttpAnswer{200, R"({"status":"ok"})"};
      if (path == "/model") return HttpAnswer{200, batcher.model()->describe()};
      if (path == "/metrics") return HttpAnswer{200, meter.exposition(), kPrometheusText};
    }
    return refusal(404, "the routes are GET /, /healthz, /model and /metrics, and POST /predict");
  };
  return {answer,
          [&](std::string body, HttpServer::Reply reply) {
            batcher.submit(std::move(body), std::move(reply));
          },
          [&](int status, const std::string& reason) {
            meter.note_request(status, std::nullopt);
            return refusal(status, reason);
          },
          max_body_bytes,
          {{"X-Content-Type-Options", "nosniff"},
           {"Content-Security-Policy",
            "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
            "img-src blob: data:; connect-src 'self'; frame-ancestors 'none'"}}};
}

/// The model that is being served stays until a newer one has loaded whole.
void follow(const std::stop_token& stop, Follower& follower, Batcher& batcher, Meter& meter) {
  const store::Impatient impatient;
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any never;
  for (Duration pause = 500ms;
       !never.wait_for(lock, stop, pause, [&] { return stop.stop_requested(); });) {
    try {
      pause = 500ms;
      const std::shared_ptr<const ServedModel> model = follower.load_if_new();
      if (!model) continue;
      batcher.switch_to(model);
      meter.note_model(model->steps());
      log::info("now serving " + printable(model->name()));
    } catch (const std::exception& failure) {
      pause = 2s;
      meter.note_failed_load();
      log::warning_once(
          fmt::format("still serving {}: {}", batcher.model()->name(), failure.what()));
    }
  }
}

ExitCode serve_model(const std::vector<std::string>& arguments) {
  const auto flags = Flags::parse(serve_usage(), arguments);
  if (!flags) return ExitCode::kFinished;
  const std::string host = flags->text("host").value_or("127.0.0.1");
  const int asked = flags->integer("port", 0, 65535).value_or(8080);
  const std::size_t limit =
      static_cast<std::size_t>(flags->integer("max-upload-mib", 1, 64).value_or(16)) << 20U;
  const int threads = flags->integer("threads", 1, 1024).value_or(usable_cores());
  Registries registries = Registries::built_in();
  load_plugins(*flags, registries);
  prepare_for_traffic();
  block_stop_signals();  // Before any library starts a thread.

  Follower follower(flags->operand(), registries);
  Meter meter;
  Batcher batcher(follower.load_if_new(), threads, meter);
  meter.note_model(batcher.model()->steps());
  std::optional<HttpServer> server;
  try {
    server.emplace(host, asked, routes_of(batcher, meter, limit));
  } catch (const InputError& failure) {
    throw InputError(
        fmt::format("cannot listen on {} port {}: {}; choose another with --host or --port", host,
                    asked, failure.what()));
  }
  fmt::print("Serving {} at http://{}/\n", flags->operand(),
             Address{host, static_cast<std::uint16_t>(server->port())}.to_string());
  std::fflush(stdout);
  std::jthread following;
  if (!flags->has("no-follow"))
    following = std::jthread(follow, std::ref(follower), std::ref(batcher), std::ref(meter));
  const ExitCode code = wait_for_stop_signal();
  server.reset();
  std::_Exit(static_cast<int>(code));  // A model that is being loaded is of no use any more.
}

}  // namespace
}  // namespace easgd::cli

int main(int argc, char** argv) {
  return easgd::run_program([&] { return easgd::cli::serve_model({argv + 1, argv + argc}); });
}
