#include "easgd/client/elastic_client.h"

#include <fmt/core.h>

#include <algorithm>
#include <tuple>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

using namespace std::chrono_literals;

/// How long a process that was told to stop still waits for a silent shard.
constexpr Duration kTimeoutWhenStopping = 4s;
constexpr Duration kFarewellPatience = 3s;
/// A silent shard is named in the log after this long, and then again at intervals.
constexpr Duration kNotableSilence = 5s;
constexpr Duration kMentionInterval = 15s;

}  // namespace

ElasticClient::ElasticClient(const LinkOptions& options, const Layout& layout,
                             const std::vector<Address>& servers)
    : connections_(servers), statuses_(servers.size()) {
  for (std::size_t shard = 0; shard < servers.size(); ++shard) {
    links_.emplace_back(options, layout, shard,
                        fmt::format("/job:ps/task:{} at {}", shard, servers[shard].to_string()),
                        Clock::now());
  }
  thread_ = std::thread([this] {
    try {
      loop();
    } catch (const std::exception& failure) {
      const std::lock_guard lock(mutex_);
      failure_.emplace(fmt::format("the link to the servers broke: {}", failure.what()));
      changed_.notify_all();
    }
  });
}

ElasticClient::~ElasticClient() {
  {
    const std::lock_guard lock(mutex_);
    closing_ = true;
  }
  connections_.wake();
  thread_.join();
}

void ElasticClient::announce(const protocol::Presence& presence, bool urgent) {
  {
    const std::lock_guard lock(mutex_);
    presence_ = presence;
    if (!urgent) return;
    urgent_ = true;
    view_.confirmed = false;
  }
  connections_.wake();
}

void ElasticClient::leave(const protocol::Presence& presence, const std::string& reason) {
  std::unique_lock lock(mutex_);
  reason_ = reason;
  lock.unlock();
  announce(presence, true);
  lock.lock();
  changed_.wait_for(lock, failure_ ? 300ms : kFarewellPatience, [&] { return view_.confirmed; });
}

void ElasticClient::start(const Transfer& transfer) {
  {
    const std::lock_guard lock(mutex_);
    if (view_.busy) throw std::logic_error("a transfer was started during another");
    pending_ = transfer;
    view_.busy = true;
  }
  connections_.wake();
}

void ElasticClient::finish() {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return !view_.busy || failure_; });  // The links hold the deadline.
  throw_if_failed();
}

CenterView ElasticClient::view() {
  const std::lock_guard lock(mutex_);
  throw_if_failed();
  return view_;
}

std::optional<CenterView> ElasticClient::await(
    Duration patience, const std::function<bool(const CenterView&)>& ready) {
  const Instant deadline = Clock::now() + patience;
  std::unique_lock lock(mutex_);
  while (true) {
    throw_if_failed();
    if (ready(view_)) return view_;
    const Duration left = deadline - Clock::now();
    if (left <= Duration{}) return std::nullopt;
    changed_.wait_for(lock, std::min<Duration>(left, 50ms));
  }
}

CenterView ElasticClient::require(const char* awaited, Duration patience,
                                  const std::function<bool(const CenterView&)>& ready) {
  const Instant start = Clock::now();
  while (true) {
    const Duration left = start + patience - Clock::now();
    if (const auto view = await(std::min(left, kMentionInterval), ready)) return *view;
    const double waited = to_seconds(Clock::now() - start);
    if (left <= kMentionInterval) {
      // A silent shard is the likelier cause, and its link is about to say so.
      await(300ms, [](const CenterView& /*view*/) { return false; });
      throw Error(fmt::format("gave up after {:.0f} s of waiting for {}; check the other tasks' "
                              "logs, or raise network.timeout_seconds",
                              waited, awaited),
                  ExitCode::kPeerUnreachable);
    }
    log::warning(fmt::format("waiting for {} ({:.0f} s)", awaited, waited));
  }
}

std::vector<protocol::Status> ElasticClient::statuses() {
  const std::lock_guard lock(mutex_);
  return statuses_;
}

std::string ElasticClient::reason() {
  for (const protocol::Status& status : statuses()) {
    if (!status.reason.empty()) return status.reason;
  }
  return {};
}

void ElasticClient::throw_if_failed() const {
  if (failure_) throw Error(*failure_);
}

void ElasticClient::loop() {
  while (take_mail(Clock::now())) {
    Instant deadline = Instant::max();
    bool transferring = false;
    for (std::size_t shard = 0; shard < links_.size(); ++shard) {
      serve_link(shard);
      deadline = std::min(deadline, links_[shard].next_deadline());
      transferring = transferring || links_[shard].busy();
    }
    // ZeroMQ lets go of the last chunk at about the time its reply comes, and raises no event.
    const bool lent = !transferring && connections_.borrowing();
    publish(transferring || lent);
    const Instant now = Clock::now();
    mention_silence(now);
    connections_.wait(lent ? 1ms : deadline - now);
  }
}

bool ElasticClient::take_mail(Instant now) {
  const std::lock_guard lock(mutex_);
  for (ShardLink& link : links_) {
    link.announce(presence_, reason_, now);
    if (pending_) link.start(*pending_);
    if (stop_requested()) link.shorten_timeout(kTimeoutWhenStopping);
  }
  pending_.reset();
  urgent_ = false;
  return !closing_;
}

void ElasticClient::serve_link(std::size_t shard) {
  constexpr int kMostAtOnce = 16;  // So that one fast shard cannot starve the others.
  ShardLink& link = links_[shard];
  for (int served = 0; served < kMostAtOnce; ++served) {
    auto message = connections_.receive(shard);
    if (message) link.receive(std::move(*message), Clock::now());
    link.tick(Clock::now(), effects_);
    if (std::exchange(effects_.reconnect, false)) connections_.reconnect(shard);
    for (protocol::Message& each : effects_.messages) connections_.send(shard, std::move(each));
    effects_.messages.clear();
    if (!message) return;
  }
}

void ElasticClient::publish(bool busy) {
  const protocol::Status& first = links_.front().status();
  CenterView view{.confirmed = true,
                  .admitted = true,
                  .generation = first.generation,
                  .state = first.state,
                  .working = first.working,
                  .step_limit = first.step_limit,
                  .rank_samples = first.rank_samples,
                  .round_trip = links_.front().round_trip()};
  const std::lock_guard lock(mutex_);
  bool news = false;
  for (std::size_t shard = 0; shard < links_.size(); ++shard) {
    const ShardLink& link = links_[shard];
    const protocol::Status& status = link.status();
    view.confirmed = view.confirmed && link.confirmed() && !urgent_;
    view.admitted = view.admitted && status.credit_bytes > 0;
    if (status.generation != view.generation || status.state.phase < protocol::Phase::kTraining) {
      view.generation = 0;
    }
    if (std::tie(status.state.phase, status.state.outcome) >
        std::tie(view.state.phase, view.state.outcome)) {
      view.state = status.state;
    }
    view.wire_bytes += link.wire_bytes();
    if (link.failure() && !failure_) {
      failure_ = link.failure();
      news = true;
    }
    if (statuses_[shard].nonce != status.nonce) {
      statuses_[shard] = status;
      news = true;
    }
  }
  view.busy = busy || pending_;
  news = news || view.busy != view_.busy || view.confirmed != view_.confirmed;
  view_ = view;
  if (news) changed_.notify_all();
}

void ElasticClient::mention_silence(Instant now) {
  if (now < next_mention_) return;
  std::vector<std::string> silent;
  for (const ShardLink& link : links_) {
    if (link.silence(now) < kNotableSilence || link.failure()) continue;
    silent.push_back(fmt::format("{} ({:.0f} s)", link.name(), to_seconds(link.silence(now))));
  }
  if (silent.empty()) return;
  log::warning("waiting for " + join(silent));
  next_mention_ = now + kMentionInterval;
}

}  // namespace easgd
