#include "easgd/tables/row_links.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"

namespace easgd::tables {
namespace {

using namespace std::chrono_literals;
using protocol::RowReply;
using protocol::RowState;

/// Requests on their way to one server.
constexpr std::size_t kWindow = 8;
constexpr Duration kLeastPause = 2ms;
constexpr Duration kLongestPause = 200ms;
/// TCP loses a request only with its connection, so a repeat need not be quick.
constexpr Duration kLeastTimeout = 2s;
constexpr Duration kMentionInterval = 15s;

const char* trouble_of(RowState state) {
  return state == RowState::kFilling   ? "is taking its rows back from the next server"
         : state == RowState::kEmpty   ? "has lost its rows"
         : state == RowState::kCopying ? "waits for the next server to copy its rows"
                                       : "does not answer";
}

}  // namespace

RowLinks::RowLinks(const Servers& servers, std::string setup, Options options)
    : connections_(servers),
      addresses_(servers.addresses),
      setup_(std::move(setup)),
      options_(std::move(options)),
      client_(fresh_id()),
      links_(servers.addresses.size()) {}

void RowLinks::join(std::uint64_t generation) {
  if (std::exchange(generation_, generation) != generation) drop_all();
}

void RowLinks::drop_all() {
  for (Link& link : links_) link = {.pushes = link.pushes};
}

std::size_t RowLinks::unanswered() const {
  std::size_t count = 0;
  for (const Link& link : links_) count += link.pending.size();
  return count;
}

void RowLinks::submit(std::size_t server, protocol::RowRequest request, Handler handler) {
  Link& link = links_[server];
  request.generation = generation_;
  request.rank = options_.rank;
  request.client = client_;
  request.number = ++requests_;
  if (!request.pieces.empty() && request.pieces.front().is_push()) request.sequence = ++link.pushes;
  if (unanswered() == 0) polled_at_ = Clock::now();
  link.pending.push_back({std::move(request), std::move(handler)});
  send(server, Clock::now());
}

Instant RowLinks::send(std::size_t server, Instant now) {
  Link& link = links_[server];
  if (link.pending.empty()) return Instant::max();
  link.timeout = std::max(link.timeout, kLeastTimeout);
  if (link.pending.front().is_sent && now > link.sent_at + link.timeout) {
    for (Pending& each : link.pending) each.is_sent = false;
    link.timeout = std::min(2 * link.timeout, options_.lease);
  }
  if (now < link.send_from) return link.send_from;
  std::optional<std::uint64_t> first_push;
  for (std::size_t i = 0; i < std::min(link.pending.size(), kWindow); ++i) {
    Pending& each = link.pending[i];
    if (!first_push && each.request.sequence != 0) first_push = each.request.sequence;
    if (each.is_sent) continue;
    protocol::RowRequest request = each.request;
    request.acked = first_push.value_or(1) - 1;
    if (std::exchange(link.wants_setup, false)) request.setup = setup_;
    if (!connections_.send(server, std::move(request))) {
      link.pause = std::clamp(2 * link.pause, kLeastPause, kLongestPause / 4);
      return link.send_from = now + link.pause;
    }
    each.is_sent = true;
    if (i == 0) link.sent_at = now;
  }
  return link.sent_at + link.timeout;
}

void RowLinks::receive(std::size_t server, Instant now) {
  Link& link = links_[server];
  while (const auto message = connections_.receive(server)) {
    const auto* reply = std::get_if<RowReply>(&*message);
    if (reply == nullptr) continue;
    link.silent = {};
    link.state = reply->state;
    const auto found = std::ranges::find(link.pending, reply->number,
                                         [](const Pending& each) { return each.request.number; });
    if (found == link.pending.end()) continue;
    if (reply->outcome == RowReply::Outcome::kRefused)
      throw Error(fmt::format("server {}: {}", server, printable(reply->reason)));
    if (reply->outcome != RowReply::Outcome::kLater) {
      const Handler handler = std::move(found->handler);
      link.pending.erase(found);
      link.pause = link.waited = link.timeout = {};
      link.sent_at = now;
      if (handler) handler(*reply);
    } else if (reply->state == RowState::kEmpty && !options_.awaits_refill) {
      throw RowsUnavailable(fmt::format("server {} {}", server, trouble_of(reply->state)));
    } else if (std::exchange(found->is_sent, false) && now >= link.send_from) {
      // TCP keeps order, so any that it has overtaken went to a server that is gone.
      for (auto each = link.pending.begin(); each != found; ++each) each->is_sent = false;
      link.wants_setup = reply->state == RowState::kUnset;
      link.pause = std::clamp(2 * link.pause, kLeastPause, kLongestPause);
      link.send_from = now + link.pause;
    }
  }
}

void RowLinks::count_wait(std::size_t server, Duration more) {
  Link& link = links_[server];
  if (link.pending.empty()) return;
  // A host that has vanished closes nothing, and its successor may have another address.
  link.silent += more;
  if (link.silent > options_.lease) {
    connections_.reconnect(server, true);
    for (Pending& each : link.pending) each.is_sent = false;
    link.silent = {};
    link.state = RowState::kUnset;
  }
  const Duration before = std::exchange(link.waited, link.waited + more);
  const bool gives_up = link.waited > options_.patience;
  if (!gives_up && link.waited / kMentionInterval == before / kMentionInterval) return;
  const std::string what = fmt::format("server {} at {}, which {}", server,
                                       addresses_[server].to_string(), trouble_of(link.state));
  if (gives_up) {
    throw RowsUnavailable(
        fmt::format("gave up after {:.0f} s of waiting for {}", to_seconds(link.waited), what));
  }
  if (options_.rank != protocol::kObserverId) log::info("waiting for " + what);
}

bool RowLinks::await(Duration patience, const std::function<bool()>& is_done) {
  try {
    connections_.wait({});
    for (const Instant end = Clock::now() + patience;;) {
      const Instant now = Clock::now();
      // Time that this process spent computing or suspended is not the servers' silence.
      const Duration waited = std::min<Duration>(now - std::exchange(polled_at_, now), 500ms);
      Instant next = std::min(end, now + kLongestPause / 4);
      for (std::size_t server = 0; server < links_.size(); ++server) {
        count_wait(server, waited);
        receive(server, now);
        next = std::min(next, send(server, now));
      }
      if (is_done()) return true;
      if (options_.is_abandoned && options_.is_abandoned())
        throw RowsUnavailable("stopped while waiting for the servers' rows");
      if (now >= end) return false;
      connections_.wait(next - now);
    }
  } catch (...) {
    drop_all();
    throw;
  }
}

void RowLinks::drain(std::size_t most) {
  while (!await(1s, [&] { return unanswered() <= most; })) {
  }
}

RowReply RowLinks::call(std::size_t server, protocol::RowRequest request) {
  RowReply answer;
  submit(server, std::move(request), [&](const RowReply& reply) { answer = reply; });
  drain();
  return answer;
}

bool RowLinks::scan(std::size_t server, protocol::RowRequest request, const Handler& visit) {
  bool is_there = true;
  // The server prepares the next reply while this one is visited.
  const Handler take = [&](const RowReply& reply) {
    is_there = reply.outcome == RowReply::Outcome::kDone;
    if (!is_there) return;
    request.scan.place = reply.place;
    if (!reply.is_last) submit(server, request, take);
    visit(reply);
  };
  submit(server, request, take);
  drain();
  return is_there;
}

Records records_in(const RowReply& reply, std::size_t record_bytes) {
  const std::size_t bytes = reply.payload.size * sizeof(float);
  if (bytes % record_bytes != 0) throw Error("a server has sent rows of another size");
  return {{reinterpret_cast<const char*>(reply.payload.data), bytes}, record_bytes};
}

}  // namespace easgd::tables
