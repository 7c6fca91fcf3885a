#include "cli/serving/batcher.h"

#include <fmt/format.h>

#include <bit>

#include "cli/serving/request_reader.h"
#include "easgd/variables/placement.h"

namespace easgd::cli {

HttpAnswer refusal(int status, const std::string& reason) {
  return {status, R"({"error":)" + as_json(reason) + "}"};
}

/// One thread's use of one model.
class Batcher::Runner {
 public:
  Runner(std::shared_ptr<const ServedModel> served, Meter& meter)
      : served_(std::move(served)),
        model_(served_->model().for_this_thread()),
        reader_(*served_),
        meter_(meter),
        given_size_(element_count(served_->request_shape())),
        sample_size_(element_count(model_->input())),
        most_rows_(std::bit_floor(
            std::clamp<std::size_t>((std::size_t{32} << 20U) / model_->row_bytes(), 1, 256))),
        inputs_(most_rows_ * sample_size_) {}

  const ServedModel* served() const { return served_.get(); }

  std::vector<HttpAnswer> answer(std::span<const Request> requests) {
    answers_.assign(requests.size(), {});
    owners_.clear();
    std::vector<bool> are_lists(requests.size());
    for (std::size_t i = 0; i < requests.size(); ++i) {
      RequestSamples samples = read(requests[i].body, answers_[i]);
      are_lists[i] = samples.is_list;
      if (samples.is_list) answers_[i].body = "[";
      for (std::size_t row = 0; row * given_size_ < samples.values.size(); ++row) {
        served_->prepare(&samples.values[row * given_size_],
                         &inputs_[owners_.size() * sample_size_]);
        owners_.push_back({i, row, samples.is_list});
        if (owners_.size() == most_rows_) run();
      }
    }
    run();
    for (std::size_t i = 0; i < requests.size(); ++i) {
      if (are_lists[i] && answers_[i].status == 200) answers_[i].body += ']';
    }
    return std::move(answers_);
  }

 private:
  struct Owner {
    std::size_t request;
    std::size_t row;
    bool is_list;
  };

  /// None if it is refused.
  RequestSamples read(std::string_view body, HttpAnswer& answer) {
    try {
      return reader_.read(body);
    } catch (const TooLarge& failure) {
      answer = refusal(413, failure.what());
    } catch (const InputError& failure) {
      answer = refusal(400, failure.what());
    }
    return {};
  }

  /// A batch is padded to a power of two, so that the model needs memory for only a few sizes.
  void run() {
    if (owners_.empty()) return;
    const std::size_t padded = std::bit_ceil(owners_.size());
    for (std::size_t row = owners_.size(); row < padded; ++row)
      std::copy_n(inputs_.begin(), sample_size_, &inputs_[row * sample_size_]);
    const std::vector<Prediction> made =
        model_->predict({static_cast<int>(padded), inputs_.data()});
    meter_.note_batch(owners_.size());
    for (std::size_t i = 0; i < owners_.size(); ++i) {
      const auto [request, row, is_list] = owners_[i];
      HttpAnswer& answer = answers_[request];
      if (answer.status == 200 && made[i].fault != nullptr)
        answer = refusal(400, (is_list ? fmt::format("row {}: ", row + 1) : "") + made[i].fault);
      if (answer.status != 200) continue;
      if (row > 0) answer.body += ',';
      served_->append_json(made[i], answer.body);
    }
    owners_.clear();
  }

  std::shared_ptr<const ServedModel> served_;
  std::unique_ptr<SavedModel> model_;
  RequestReader reader_;
  Meter& meter_;
  std::size_t given_size_;
  std::size_t sample_size_;
  std::size_t most_rows_;
  std::vector<float> inputs_;
  std::vector<Owner> owners_;  ///< Of the rows in `inputs_`.
  std::vector<HttpAnswer> answers_;
};

Batcher::Batcher(std::shared_ptr<const ServedModel> model, int threads, Meter& meter)
    : meter_(meter), model_(std::move(model)) {
  while (std::ssize(threads_) < threads)
    threads_.emplace_back([this](const std::stop_token& stop) { work(stop); });
}

void Batcher::submit(std::string body, HttpServer::Reply reply) {
  std::unique_lock lock(mutex_);
  waiting_.push_back({std::move(body), std::move(reply), Clock::now()});
  lock.unlock();
  changed_.notify_one();
}

void Batcher::switch_to(std::shared_ptr<const ServedModel> model) {
  const std::lock_guard lock(mutex_);
  model_.swap(model);
  changed_.notify_all();
}

std::shared_ptr<const ServedModel> Batcher::model() {
  const std::lock_guard lock(mutex_);
  return model_;
}

std::vector<Batcher::Request> Batcher::take(const std::stop_token& stop,
                                            std::shared_ptr<const ServedModel>& known) {
  constexpr std::size_t kMostBytes = std::size_t{64}
                                     << 10U;  // So that none waits long for another.
  std::unique_lock lock(mutex_);
  ++idle_threads_;
  changed_.wait(lock, stop, [&] { return !waiting_.empty() || known != model_; });
  const std::size_t share = (waiting_.size() + idle_threads_ - 1) / idle_threads_;
  --idle_threads_;
  known = model_;
  std::vector<Request> taken;
  for (std::size_t bytes = 0; taken.size() < share; waiting_.pop_front()) {
    bytes += waiting_.front().body.size();
    if (bytes > kMostBytes && !taken.empty()) break;
    taken.push_back(std::move(waiting_.front()));
  }
  if (!waiting_.empty()) changed_.notify_one();
  return taken;
}

void Batcher::work(const std::stop_token& stop) {
  std::shared_ptr<const ServedModel> model;
  std::optional<Runner> runner;
  while (!stop.stop_requested()) {
    const std::vector<Request> requests = take(stop, model);
    std::vector<HttpAnswer> answers;
    try {
      if (!runner || runner->served() != model.get()) runner.emplace(model, meter_);
      answers = runner->answer(requests);
    } catch (const std::exception& failure) {
      answers.assign(requests.size(), refusal(500, failure.what()));
    }
    for (std::size_t i = 0; i < requests.size(); ++i) {
      meter_.note_request(answers[i].status, Clock::now() - requests[i].came_at);
      requests[i].reply(std::move(answers[i]));
    }
  }
}

}  // namespace easgd::cli
