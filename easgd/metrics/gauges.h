#pragma once

#include <memory>
#include <optional>
#include <string_view>

#include "easgd/cluster.h"

/// The process's latest figures, for Prometheus. Any thread may set them.
namespace easgd::gauges {

/// Serves them at `/metrics` for as long as it lives, if it is given an address.
class Endpoint {
 public:
  /// Port 0 takes a free one. Throws InputError.
  explicit Endpoint(const std::optional<Address>& address);

 private:
  std::shared_ptr<void> server_;
};

bool are_served();

/// The name gains `easgd_`, and one that ends in `_total` is a counter. NaN withdraws it.
void set_number(std::string_view name, std::string_view help, double value);

template <class Number>
void set(std::string_view name, std::string_view help, Number value) {
  if (are_served()) set_number(name, help, static_cast<double>(value));
}

}  // namespace easgd::gauges
