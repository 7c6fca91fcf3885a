#pragma once

#include <memory>
#include <string>

/// The one entry of `libeasgd_http.so`, a module so that only those who ask for an endpoint load
/// the HTTP library and its TLS. It serves `page()` at `/metrics` for as long as `server` lives,
/// and returns the port, or -1.
extern "C" int easgd_serve_metrics(const char* host, int port, std::string (*page)(),
                                   std::shared_ptr<void>& server);
