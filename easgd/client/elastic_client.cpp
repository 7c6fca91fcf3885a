#include "easgd/client/elastic_client.h"

#include <fmt/format.h>
#include <pthread.h>

#include <algorithm>
#include <utility>

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/signals.h"
#include "easgd/base/text.h"

namespace easgd {
namespace {

using namespace std::chrono_literals;

/// How long a chief that was told to stop still waits for a silent shard.
constexpr Duration kTimeoutWhenStopping = 4s;
constexpr Duration kFarewellPatience = 3s;
/// A silent shard is named in the log after this long, and then again at intervals.
constexpr Duration kNotableSilence = 5s;
constexpr Duration kMentionInterval = 15s;

}  // namespace

ElasticClient::ElasticClient(const LinkOptions& options, const Layout& layout,
                             const Servers& servers, Onlooker onlooker)
    : connections_(servers),
      onlooker_(std::move(onlooker)),
      is_chief_(options.sender.id == protocol::kChiefId),
      longest_step_(options.sender.is_trainer() && options.sender.follower == 0
                        ? options.timeout / 2
                        : Duration::max()),
      advised_(!options.sender.is_trainer()),
      statuses_(servers.addresses.size()) {
  for (std::size_t shard = 0; shard < statuses_.size(); ++shard) {
    const DeviceSpec device = layout.shard_device(shard);
    const std::string name = DeviceSpec{.job = device.job, .task = device.task}.to_string();
    links_.emplace_back(options, layout, shard,
                        name + " at " + servers.addresses[shard].to_string(), Clock::now());
  }
  for (IntervalSet* each : {&holdings_.held, &holdings_.delivered}) each->reserve(256);
  thread_ = std::thread([this] {
    try {
      loop();
    } catch (const std::exception& failure) {
      const std::lock_guard lock(mutex_);
      failure_.emplace(fmt::format("the link to the servers broke: {}", failure.what()));
      broken_ = has_news_ = true;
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

Turn ElasticClient::begin_turn(bool is_idle) {
  std::unique_lock lock(mutex_);
  if (failure_) {
    // The transfers are being given up, after which the caller may use their memory.
    changed_.wait(lock, [&] {
      return broken_ || std::ranges::none_of(view_.transfers, &TransferState::busy);
    });
    throw Error(*failure_);
  }
  has_news_ = false;
  attended_at_ = Clock::now();
  return {attended_at_, view_, stop_requested(), is_idle};
}

void ElasticClient::carry_out(const ClientEffects& effects) {
  for (const std::string& line : effects.notes) log::info(line);
  for (const std::string& line : effects.warnings) log::warning(line);
  bool wakes = effects.is_urgent || effects.is_waiting;
  {
    const std::lock_guard lock(mutex_);
    if (effects.announcement) state_ = *effects.announcement;
    if (effects.reason) reason_ = *effects.reason;
    if (effects.holdings != nullptr) holdings_ = *effects.holdings;
    has_new_holdings_ = has_new_holdings_ || effects.holdings != nullptr;
    if (effects.recalled) recalled_ = effects.recalled;
    urgent_ = urgent_ || effects.is_urgent;
    view_.confirmed = view_.confirmed && !urgent_;
    for (std::size_t channel = 0; channel < kChannels; ++channel) {
      if (!effects.transfers[channel]) continue;
      pending_[channel] = effects.transfers[channel];
      wakes = view_.transfers[channel].busy = true;
    }
  }
  if (wakes) connections_.wake();
}

void ElasticClient::sleep_until(Instant time) {
  std::unique_lock lock(mutex_);
  const Instant now = Clock::now();
  if (time > now) changed_.wait_until(lock, std::min(time, now + 50ms), [&] { return has_news_; });
}

void ElasticClient::announce(const protocol::ClientState& state) {
  carry_out({.announcement = state, .is_urgent = true});
}

void ElasticClient::leave(const protocol::ClientState& state,
                          const std::optional<std::string>& reason) {
  carry_out({.announcement = state, .is_urgent = true, .reason = reason});
  std::unique_lock lock(mutex_);
  changed_.wait_for(lock, failure_ ? 300ms : kFarewellPatience, [&] { return view_.confirmed; });
}

TransferResult ElasticClient::run(const sync::Transfer& transfer) {
  bool started = false;
  drive([&](Turn& turn) {
    if (!std::exchange(started, true)) turn.start(0, transfer);
    return !turn.view.transfers[0].busy;
  });
  return view().transfers[0].result;
}

std::optional<CenterView> ElasticClient::await(Duration patience, const Ready& ready) {
  const Instant deadline = Clock::now() + patience;
  std::optional<CenterView> accepted;
  drive([&](Turn& turn) {
    if (ready(turn.view)) accepted = turn.view;
    turn.wake_at(deadline);
    return accepted || turn.now >= deadline;
  });
  return accepted;
}

CenterView ElasticClient::require(const char* awaited, Duration patience, const Ready& ready) {
  Deadline deadline;
  CenterView last;
  drive([&](Turn& turn) {
    last = turn.view;
    if (ready(last)) return true;
    deadline.wait(turn, patience, awaited);
    return false;
  });
  return last;
}

std::vector<protocol::Status> ElasticClient::statuses() {
  const std::lock_guard lock(mutex_);
  return statuses_;
}

Duration ElasticClient::background_time() {
  clockid_t clock = 0;
  const bool found = ::pthread_getcpuclockid(thread_.native_handle(), &clock) == 0;
  return connections_.io_time() + (found ? processor_time(clock) : Duration{});
}

void ElasticClient::loop() {
  while (take_mail(Clock::now())) {
    Instant deadline = Instant::max();
    for (std::size_t shard = 0; shard < links_.size(); ++shard) {
      serve_link(shard);
      // ZeroMQ lets go of the last chunk at about the time its reply comes, and raises no event.
      deadline = std::min(
          deadline, links_[shard].is_ending() ? Clock::now() + 1ms : links_[shard].next_deadline());
    }
    publish();
    const Instant now = Clock::now();
    mention_silence(now);
    connections_.wait(deadline - now);
  }
}

protocol::ClientState ElasticClient::state_now(Instant now) {
  protocol::ClientState state = state_;
  state.stopping = stop_requested();
  state.peak_resident_bytes = peak_bytes_;
  if (now >= next_peak_ || state.activity != protocol::Activity::kWorking) {
    state.peak_resident_bytes = peak_bytes_ = peak_resident_bytes();
    next_peak_ = now + std::chrono::milliseconds(250);
  }
  // This thread would otherwise keep the lease of a worker whose step hangs.
  const bool stalled = state.generation != 0 && state.activity == protocol::Activity::kWorking &&
                       now - attended_at_ > longest_step_;
  if (stalled) state.activity = protocol::Activity::kStalled;
  if (!std::exchange(stalled_, stalled) && stalled) {
    log::warning(fmt::format(
        "one step has taken {:.0f} s, so the job goes on without this worker until it ends",
        to_seconds(longest_step_)));
  }
  return state;
}

bool ElasticClient::take_mail(Instant now) {
  const std::lock_guard lock(mutex_);
  const protocol::ClientState state = state_now(now);
  for (ShardLink& link : links_) {
    link.announce(state, reason_, now, urgent_);
    for (std::size_t channel = 0; channel < kChannels; ++channel) {
      if (pending_[channel]) link.start(channel, *pending_[channel]);
    }
    if (failure_) link.abandon();
    if (is_chief_ && stop_requested()) link.shorten_timeout(kTimeoutWhenStopping, now);
  }
  if (std::exchange(has_new_holdings_, false)) links_.front().report(holdings_);
  if (recalled_) links_.front().recall(*std::exchange(recalled_, std::nullopt));
  joined_ = state_.generation;
  pending_ = {};
  urgent_ = false;
  return !closing_;
}

void ElasticClient::serve_link(std::size_t shard) {
  constexpr int kMostAtOnce = 16;  // So that one fast shard cannot starve the others.
  ShardLink& link = links_[shard];
  for (int served = 0; served < kMostAtOnce; ++served) {
    auto message = connections_.receive(shard);
    if (message) link.receive(std::move(*message), Clock::now());
    link.tick(Clock::now(), connections_.borrowing(shard), effects_);
    if (std::exchange(effects_.reconnect, false))
      connections_.reconnect(shard, std::exchange(effects_.look_up, false));
    for (protocol::Message& each : effects_.messages) {
      if (!connections_.send(shard, std::move(each))) link.disconnect();
    }
    effects_.messages.clear();
    if (!message) return;
  }
}

void ElasticClient::publish() {
  CenterView view = view_of(links_, joined_);
  view.wire_bytes = connections_.bytes();
  if (onlooker_) onlooker_(view);
  const std::lock_guard lock(mutex_);
  view.confirmed = view.confirmed && !urgent_;
  bool news = view.confirmed != view_.confirmed;
  for (std::size_t channel = 0; channel < kChannels; ++channel) {
    TransferState& transfer = view.transfers[channel];
    transfer.busy = transfer.busy || pending_[channel];
    const bool has_ended = view_.transfers[channel].busy && !transfer.busy;
    transfer.ended_at = has_ended ? Clock::now() : view_.transfers[channel].ended_at;
    news = news || has_ended;
  }
  for (std::size_t shard = 0; shard < links_.size(); ++shard) {
    const ShardLink& link = links_[shard];
    if (const auto& failure = link.failure(); failure && !failure_) {
      const bool silent = failure->code() == ExitCode::kPeerUnreachable;
      failure_.emplace(failure->what() + (silent ? trouble(shard) : ""), failure->code());
      news = true;
      connections_.wake();  // To give the other links' transfers up.
    }
    if (statuses_[shard].nonce != link.status().nonce) {
      const std::string& advice = link.status().advice;
      if (!advice.empty() && !std::exchange(advised_, true))
        log::warning("joining with other settings than the chief's: " + printable(advice));
      statuses_[shard] = link.status();
      statuses_[shard].trainers = link.trainers();
      news = true;
    }
  }
  view_ = view;
  if (!news) return;
  has_news_ = true;
  changed_.notify_all();
}

std::string ElasticClient::trouble(std::size_t shard) const {
  const std::string& stranger = links_[shard].stranger();
  const std::string& known = stranger.empty() ? connections_.trouble(shard) : stranger;
  return known.empty() ? "" : " (" + known + ")";
}

void ElasticClient::mention_silence(Instant now) {
  std::vector<std::string> silent;
  for (std::size_t shard = 0; shard < links_.size(); ++shard) {
    const ShardLink& link = links_[shard];
    if (link.silence(now) < kNotableSilence) continue;
    if (now < next_mention_ || link.failure()) return;
    silent.push_back(fmt::format("{}, silent for {:.0f} s{}", link.name(),
                                 to_seconds(link.silence(now)), trouble(shard)));
  }
  if (silent.empty()) {
    if (std::exchange(mentioned_, false)) log::info("every server answers");
    return;
  }
  log::warning("waiting for " + join(silent, "; "));
  next_mention_ = now + kMentionInterval;
  mentioned_ = true;
}

}  // namespace easgd
