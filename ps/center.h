#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <span>
#include <vector>

#include "easgd/protocol/messages.h"

namespace easgd::ps {

/// The replies that one client has not acknowledged, which a repeated request gets again.
class ReplyLog {
 public:
  /// Forgets the replies below `acked`.
  void acknowledge(std::uint64_t acked);
  bool is_acknowledged(std::uint64_t sequence) const { return sequence < acked_; }
  const protocol::Reply* find(std::uint64_t sequence) const;
  bool has_room(std::size_t bytes, std::size_t credit_bytes) const;
  const protocol::Reply& keep(protocol::Reply reply);
  std::size_t bytes() const { return bytes_; }

 private:
  std::uint64_t acked_ = 0;
  std::size_t bytes_ = 0;
  std::map<std::uint64_t, protocol::Reply> replies_;
};

/// One shard's part of the center variables.
class Center {
 public:
  explicit Center(std::size_t size = 0) : values_(size) {}

  /// Carries a request out at most once. There is no reply to one that is malformed, beyond the
  /// client's credit, or already acknowledged.
  std::optional<protocol::Reply> serve(protocol::Request request, ReplyLog& log,
                                       std::size_t credit_bytes);

  std::span<const float> values() const { return values_; }
  const protocol::ShardLoad& load() const { return load_; }

 private:
  bool is_valid(const protocol::Request& request) const;

  std::vector<float> values_;
  protocol::ShardLoad load_;
};

}  // namespace easgd::ps
