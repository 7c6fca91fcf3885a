#include "ps/client_session.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

namespace easgd::ps {
namespace {

constexpr std::size_t kMaxRemembered = 64;
/// A live client is heard every second. One that is silent this long, while another process asks
/// for its place, has lost its host.
constexpr Duration kSilenceOfTheReplaced = std::chrono::milliseconds(2500);

}  // namespace

ClientSession::Verdict ClientSession::admit(const protocol::Heartbeat& heartbeat, const Route& from,
                                            Instant now) {
  const std::uint64_t incarnation = heartbeat.sender.incarnation;
  if (!renew(incarnation, from, now)) {
    if (incarnation == 0 ||
        std::count(former_holders_.begin(), former_holders_.end(), incarnation) > 0) {
      return Verdict::kDuplicate;
    }
    const bool displaces =
        heartbeat.state.run_id == state_.run_id && heartbeat.state.term > state_.term;
    if (is_present(now) && now - heard_at_ < kSilenceOfTheReplaced && !displaces) {
      if (challengers_.size() > kMaxRemembered) challengers_.clear();
      const Instant since = challengers_.try_emplace(incarnation, now).first->second;
      return heard_at_ > since + lease_ ? Verdict::kDuplicate : Verdict::kWait;
    }
    if (heartbeat.state.run_id == state_.run_id && heartbeat.state.term < state_.term)
      return Verdict::kDuplicate;
    hand_over(incarnation);
    renew(incarnation, from, now);
  }
  if (heartbeat.nonce > nonce_) {
    nonce_ = heartbeat.nonce;
    take_report(heartbeat.state.work, state_.generation == 0);
    state_ = heartbeat.state;
    device_ = heartbeat.device;
    replies(0).acknowledge(heartbeat.acked);
    note_speed(now);
  }
  return Verdict::kAdmitted;
}

void ClientSession::take_report(const protocol::Work& work, bool is_first) {
  if (work.steps < work_.steps) return;
  if (is_first) inherited_ += work.beyond(work_);
  work_ = work;
}

void ClientSession::hand_over(std::uint64_t incarnation) {
  if (former_holders_.size() == kMaxRemembered) former_holders_.erase(former_holders_.begin());
  former_holders_.push_back(std::exchange(incarnation_, incarnation));
  state_ = {};
  nonce_ = 0;
  replies_.clear();
  if (const auto grant = std::exchange(lease.grant, nullptr)) {
    for (const Interval each : grant->positions)
      lease.held.add(each);  // Until they are taken back.
  }
  exchanged_at.reset();
}

void ClientSession::note_speed(Instant now) {
  const double seconds = to_seconds(now - sampled_at_);
  if (seconds < 1) return;
  const double gained = static_cast<double>(work_.samples) - static_cast<double>(sampled_);
  samples_per_second_ = sampled_at_ == Instant() ? 0 : gained / seconds;
  sampled_at_ = now;
  sampled_ = work_.samples;
}

bool ClientSession::renew(std::uint64_t incarnation, const Route& from, Instant now) {
  if (incarnation == 0 || incarnation != incarnation_) return false;
  if (from != route_) is_closed_ = false;
  route_ = from;
  heard_at_ = now;
  return true;
}

bool ClientSession::holds(const protocol::Request& request) const {
  const auto log = replies_.find(request.sender.follower);
  return is_held_by(request.sender.incarnation) && log != replies_.end() &&
         log->second.is_held(request.sequence);
}

std::size_t ClientSession::held_bytes() const {
  std::size_t bytes = 0;
  for (const auto& entry : replies_) bytes += entry.second.bytes();
  return bytes;
}

void ClientSession::recall(const protocol::TrainerRecord& record) {
  take_report(record.work, true);
  if (device_.empty()) device_ = record.device;
}

std::optional<std::string> ClientSession::news(Instant now) {
  const bool is_missed = was_taken() && !is_present(now) &&
                         state_.activity != protocol::Activity::kLeft &&
                         state_.activity != protocol::Activity::kFailed;
  if (std::exchange(is_missed_, is_missed) == is_missed) return std::nullopt;
  if (!is_missed) return is_present(now) ? std::optional("is back") : std::nullopt;
  return is_closed_ ? "is gone: its connection has closed"
         : state_.activity == protocol::Activity::kStalled
             ? "is gone: its step hangs"
             : fmt::format("is gone: it has been silent for {:.0f} s", to_seconds(now - heard_at_));
}

std::uint64_t ClientSession::queued() const {
  std::uint64_t count = state_.queued;
  if (lease.grant) {
    for (const Interval each : lease.grant->positions) count += each.size();
  }
  return count;
}

bool ClientSession::is_present(Instant now) const {
  return was_taken() && state_.activity < protocol::Activity::kLeft && !is_closed_ &&
         now - heard_at_ < lease_;
}

protocol::TrainerRecord ClientSession::record(std::uint32_t rank, Instant now) const {
  return {rank,
          device_,
          work_,
          state_.activity,
          was_taken() ? to_seconds(now - heard_at_) : -1,
          is_present(now),
          false,
          is_working(now) ? samples_per_second_ : 0,
          state_.processes,
          state_.peak_resident_bytes};
}

}  // namespace easgd::ps
