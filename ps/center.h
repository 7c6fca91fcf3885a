#pragma once

#include <cstdlib>
#include <memory>
#include <span>

#include "easgd/protocol/messages.h"

namespace easgd::ps {

/// One shard's part of the center variables, and the rules that move it.
class Center {
 public:
  /// Zeros, which take no memory until they are written. Throws std::bad_alloc.
  explicit Center(std::size_t size = 0) : values_(zeros(size)), size_(size) {}

  /// Whether a request is well formed. The rest take only those that are.
  bool can_serve(const protocol::Request& request) const;

  /// Makes the chunk the mean of this payload and of the `earlier` ones.
  void seed(const protocol::Request& request, std::size_t earlier);
  protocol::Payload pull(const protocol::Request& request) const;
  /// Carries out trades of one chunk by the first one's rule, and turns each payload into its
  /// reply. Those that have missed their round are `late`, and take no part in an average.
  void trade(std::span<protocol::Request* const> group, bool late);

  std::span<const float> values() const { return {values_.get(), size_}; }

 private:
  struct Free {
    void operator()(float* values) const { std::free(values); }
  };
  using Floats = std::unique_ptr<float, Free>;

  static Floats zeros(std::size_t size);
  void average(std::span<protocol::Request* const> group);

  Floats values_;
  std::size_t size_;
  Floats momentum_;  ///< DiLoCo's, from its first round on.
};

}  // namespace easgd::ps
