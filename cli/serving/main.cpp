#include <fmt/format.h>
#include <httplib.h>
#include <nlohmann/json.hpp>

#include <cstdlib>
#include <thread>

#include "cli/serving/predictor.h"
#include "cli/serving/usage.h"
#include "easgd/base/file.h"
#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"
#include "easgd/config/plugins.h"
#include "easgd/transport/http_server.h"

namespace easgd::cli {
namespace {

constexpr const char* kPage =
#include <page.html.inc>
    ;
constexpr const char* kJson = "application/json";

void refuse(httplib::Response& response, int status, const std::string& reason) {
  response.status = status;
  response.set_content(nlohmann::json{{"error", reason}}.dump(
                           -1, ' ', false, nlohmann::json::error_handler_t::replace),
                       kJson);
}

void refuse_as_too_long(httplib::Response& response, std::size_t limit) {
  refuse(response, 413,
         "the request is over the limit of " + format_bytes(static_cast<double>(limit)));
}

/// The limit is on the bytes as they are after any decompression.
void predict(Predictor& predictor, std::size_t limit, const httplib::Request& request,
             httplib::Response& response, const httplib::ContentReader& read) {
  std::string body;
  bool is_too_long =
      std::strtoull(request.get_header_value("Content-Length").c_str(), nullptr, 10) > limit;
  std::size_t received = 0;
  bool is_wanted = true;
  const auto keep = [&](const char* bytes, std::size_t count) {
    is_too_long = is_too_long || (received += count) > limit;
    if (!is_too_long && is_wanted) body.append(bytes, count);
    return !is_too_long;
  };
  int files = 0;
  const auto start_part = [&](const auto& part) {
    is_wanted = !part.filename.empty();  // A form's other fields mean nothing here.
    return (files += is_wanted ? 1 : 0) < 2;
  };
  const bool has_body =
      request.has_header("Content-Length") || request.has_header("Transfer-Encoding");
  const bool whole =
      !has_body || (request.is_multipart_form_data() ? read(start_part, keep) : read(keep));
  if (!whole) response.set_header("Connection", "close");
  if (is_too_long || response.status == 413) return refuse_as_too_long(response, limit);
  if (!whole)
    return refuse(response, 400,
                  files > 1 ? "send one file at a time" : "the request's body cannot be read");
  try {
    response.set_content(predictor.answer(body), kJson);
  } catch (const InputError& failure) {
    refuse(response, 400, failure.what());
  }
}

void add_routes(httplib::Server& server, Predictor& predictor, std::size_t limit) {
  using Request = const httplib::Request&;
  using Response = httplib::Response&;
  server.set_default_headers(
      {{"X-Content-Type-Options", "nosniff"},
       {"Content-Security-Policy",
        "default-src 'none'; script-src 'unsafe-inline'; style-src 'unsafe-inline'; "
        "img-src blob: data:; connect-src 'self'; frame-ancestors 'none'"}});
  server.Get("/", [](Request, Response response) {
    response.set_content(kPage, "text/html; charset=utf-8");
  });
  server.Get("/healthz",
             [](Request, Response response) { response.set_content(R"({"status":"ok"})", kJson); });
  server.Get("/model", [&](Request, Response response) {
    response.set_content(predictor.describe(), kJson);
  });
  server.Get("/predict", [](Request, Response response) {
    response.set_header("Allow", "POST");
    refuse(response, 405, "POST an image or JSON here");
  });
  server.Post("/predict", [&predictor, limit](Request request, Response response,
                                              const httplib::ContentReader& read) {
    predict(predictor, limit, request, response, read);
  });
  // Before the library would read a body of any length for a route that there is not.
  server.set_pre_routing_handler([](Request request, Response response) {
    if (request.method == "GET" || request.method == "HEAD" ||
        (request.method == "POST" && request.path == "/predict"))
      return httplib::Server::HandlerResponse::Unhandled;
    response.set_header("Connection", "close");
    response.status = request.path == "/predict" ? 405 : 404;
    return httplib::Server::HandlerResponse::Handled;
  });
  server.set_error_handler([limit](Request, Response response) {
    // Newer versions of the library refuse this themselves, and drop our answer.
    if (response.status == 413 && response.body.empty()) refuse_as_too_long(response, limit);
    if (response.body.empty())
      refuse(response, response.status,
             "the routes are GET /, GET /healthz, GET /model and POST /predict");
  });
  server.set_payload_max_length(limit);
}

ExitCode serve_model(const std::vector<std::string>& arguments) {
  const auto flags = Flags::parse(serve_usage(), arguments);
  if (!flags) return ExitCode::kFinished;
  const std::string host = flags->text("host").value_or("127.0.0.1");
  const int asked = flags->integer("port", 0, 65535).value_or(8080);
  const std::size_t limit =
      static_cast<std::size_t>(flags->integer("max-upload-mib", 1, 64).value_or(16)) << 20U;
  Registries registries = Registries::built_in();
  load_plugins(*flags, registries);
  Predictor predictor(flags->operand(), registries);

  block_stop_signals();
  httplib::Server server;
  add_routes(server, predictor, limit);
  std::jthread listening;
  const int port = start_http(server, host, asked, listening);
  if (port < 0) {
    throw InputError(fmt::format(
        "cannot listen on {} port {}: {}; choose another with --host or --port", host, asked,
        errno == EADDRINUSE || errno == EACCES ? describe_errno(errno)
                                               : "it is no address of this machine"));
  }
  fmt::print("Serving {} at http://{}/\n", flags->operand(),
             Address{host, static_cast<std::uint16_t>(port)}.to_string());
  std::fflush(stdout);
  const ExitCode code = wait_for_stop_signal();
  server.stop();
  return code;
}

}  // namespace
}  // namespace easgd::cli

int main(int argc, char** argv) {
  return easgd::run_program([&] { return easgd::cli::serve_model({argv + 1, argv + argc}); });
}
