#pragma once

#include <condition_variable>
#include <deque>
#include <thread>

#include "cli/serving/meter.h"
#include "cli/serving/served_model.h"
#include "easgd/transport/http_server.h"

namespace easgd::cli {

HttpAnswer refusal(int status, const std::string& reason);

/// Answers requests on a thread for each core. A thread runs its share of those that are waiting as
/// one batch, so a lone request waits for no other. Any thread may call it.
class Batcher {
 public:
  /// The meter must outlive it.
  Batcher(std::shared_ptr<const ServedModel> model, int threads, Meter& meter);

  void submit(std::string body, HttpServer::Reply reply);
  /// Each request is answered by one model alone.
  void switch_to(std::shared_ptr<const ServedModel> model);
  std::shared_ptr<const ServedModel> model();

 private:
  struct Request {
    std::string body;
    HttpServer::Reply reply;
    Instant came_at;
  };
  class Runner;

  void work(const std::stop_token& stop);
  /// Waits until there are some, or the model is no longer `known`.
  std::vector<Request> take(const std::stop_token& stop, std::shared_ptr<const ServedModel>& known);

  Meter& meter_;
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::shared_ptr<const ServedModel> model_;
  std::deque<Request> waiting_;
  std::size_t idle_threads_ = 0;
  std::vector<std::jthread> threads_;
};

}  // namespace easgd::cli
