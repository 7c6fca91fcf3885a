#include "cli/serving/meter.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/base/process.h"

namespace easgd::cli {

void Meter::note_request(int status, std::optional<Duration> took) {
  const std::lock_guard lock(mutex_);
  ++requests_[status];
  if (!took) return;
  seconds_ += to_seconds(*took);
  ++buckets_.at(std::ranges::lower_bound(kBucketSeconds, to_seconds(*took)) -
                kBucketSeconds.begin());
}

void Meter::note_batch(std::size_t rows) {
  const std::lock_guard lock(mutex_);
  ++batches_;
  rows_ += rows;
}

void Meter::note_model(std::optional<std::uint64_t> steps) {
  const std::lock_guard lock(mutex_);
  ++loads_;
  loaded_at_ = wall_seconds();
  steps_ = steps;
}

void Meter::note_failed_load() {
  const std::lock_guard lock(mutex_);
  ++failed_loads_;
}

std::string Meter::exposition() {
  const std::lock_guard lock(mutex_);
  std::string text;
  const auto declare = [&](std::string_view name, const char* type, const char* help) {
    text += fmt::format("# HELP easgd_{0} {1}\n# TYPE easgd_{0} {2}\n", name, help, type);
  };
  const auto add = [&](std::string_view name, const char* help, auto value) {
    declare(name, name.ends_with("_total") ? "counter" : "gauge", help);
    text += fmt::format("easgd_{} {}\n", name, value);
  };
  declare("serve_requests_total", "counter", "Requests for predictions, by their status.");
  for (const auto& [status, count] : requests_)
    text += fmt::format("easgd_serve_requests_total{{code=\"{}\"}} {}\n", status, count);
  declare("serve_request_seconds", "histogram", "From a whole request to its answer.");
  std::uint64_t count = 0;
  for (std::size_t i = 0; i < buckets_.size(); ++i) {
    text +=
        fmt::format("easgd_serve_request_seconds_bucket{{le=\"{}\"}} {}\n",
                    i < kBucketSeconds.size() ? fmt::format("{}", kBucketSeconds.at(i)) : "+Inf",
                    count += buckets_.at(i));
  }
  text += fmt::format("easgd_serve_request_seconds_sum {}\neasgd_serve_request_seconds_count {}\n",
                      seconds_, count);
  add("serve_rows_total", "Samples that were predicted.", rows_);
  add("serve_batches_total", "The batches that they were run in.", batches_);
  add("serve_model_loads_total", "Models that were loaded.", loads_);
  add("serve_model_load_failures_total", "Failed looks for a newer model.", failed_loads_);
  add("serve_model_loaded_seconds", "When the present one was loaded, in Unix time.", loaded_at_);
  if (steps_) add("serve_model_steps", "The training steps of the present one.", *steps_);
  add("peak_resident_bytes", "The most memory that the process has had.", peak_resident_bytes());
  return text;
}

}  // namespace easgd::cli
