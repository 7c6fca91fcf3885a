#pragma once

#include <deque>
#include <functional>

#include "easgd/error.h"
#include "easgd/tables/server_table.h"
#include "easgd/transport/connections.h"

namespace easgd::tables {

/// A server did not give its rows in time, or no longer has them.
class RowsUnavailable : public Error {
 public:
  explicit RowsUnavailable(const std::string& why) : Error(why, ExitCode::kPeerUnreachable) {}
};

/// Carries requests about rows to the servers, and repeats each until it is answered. It works on
/// its caller's thread. A call that throws has dropped every request.
class RowLinks {
 public:
  struct Options {
    std::uint32_t rank = protocol::kObserverId;
    Duration lease = protocol::kLease;  ///< Of silence, after which a connection is made anew.
    Duration patience = Duration::max();
    /// Whether to wait for the chief to fill a server that has lost its rows.
    bool awaits_refill = true;
    std::function<bool()> is_abandoned;  ///< It may be empty.
  };
  using Handler = std::function<void(const protocol::RowReply&)>;

  RowLinks(const Servers& servers, std::string setup, Options options);

  std::size_t servers() const { return links_.size(); }
  std::uint64_t client() const { return client_; }
  std::uint64_t generation() const { return generation_; }
  std::uint64_t bytes() const { return connections_.bytes(); }

  /// Drops the requests of any other.
  void join(std::uint64_t generation);
  /// A push gets its sequence number here. The handler may submit more.
  void submit(std::size_t server, protocol::RowRequest request, Handler handler);

  // These throw RowsUnavailable, or Error if a server refuses.
  /// Sends and receives until `is_done`, for up to `patience`. Gives `is_done`.
  bool await(Duration patience, const std::function<bool()>& is_done);
  /// Until at most so many requests are unanswered.
  void drain(std::size_t most = 0);
  protocol::RowReply call(std::size_t server, protocol::RowRequest request);
  /// Repeats a scan's request to the section's end, and visits each reply. False if that is absent.
  bool scan(std::size_t server, protocol::RowRequest request, const Handler& visit);

  std::size_t unanswered() const;

 private:
  struct Pending {
    protocol::RowRequest request;
    Handler handler;
    bool is_sent = false;
  };

  struct Link {
    std::deque<Pending> pending;
    std::uint64_t pushes = 0;
    bool wants_setup = false;
    protocol::RowState state = protocol::RowState::kUnset;
    Instant send_from;   ///< After a request was put off.
    Instant sent_at;     ///< Of the first, or when one was last done.
    Duration pause{};    ///< Before the next attempt, if this one is put off.
    Duration timeout{};  ///< For a reply.
    Duration silent{};
    Duration waited{};  ///< Since a request was last done.
  };

  void receive(std::size_t server, Instant now);
  /// Gives when it next has something to do.
  Instant send(std::size_t server, Instant now);
  void count_wait(std::size_t server, Duration more);
  void drop_all();

  Connections connections_;
  std::vector<Address> addresses_;
  std::string setup_;
  Options options_;
  std::uint64_t client_;
  std::uint64_t generation_ = 0;
  std::uint64_t requests_ = 0;
  std::vector<Link> links_;
  Instant polled_at_;
};

/// A reply's payload as records. Throws Error unless it is whole ones.
Records records_in(const protocol::RowReply& reply, std::size_t record_bytes);

}  // namespace easgd::tables
