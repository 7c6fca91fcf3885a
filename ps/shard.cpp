// The half of a shard that follows its job from opening to end.

#include "ps/shard.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/base/text.h"
#include "easgd/cluster/roles.h"
#include "ps/handshake.h"

namespace easgd::ps {
namespace {

using namespace std::chrono_literals;
using protocol::Activity;
using protocol::Heartbeat;
using protocol::Outcome;
using protocol::Phase;
using protocol::Refusal;

/// A server that is told to stop stays at least this long, in case the whole job is stopping,
constexpr Duration kLeastStay = 1500ms;
/// and at most this long for a checkpoint of a job that goes on.
constexpr Duration kLongestStay = 25s;

}  // namespace

Shard::Shard(const ShardOptions& options, Instant now)
    : options_(options),
      heard_at_(now),
      chief_(options.lease),
      door_(options.door, options.timeout, now),
      membership_(1, options.lease) {}

void Shard::receive(protocol::Message message, const Route& from, Instant now, ShardEffects& out) {
  if (const auto* heartbeat = std::get_if<Heartbeat>(&message)) {
    protocol::Message answer = heartbeat->sender.follower != 0
                                   ? on_follower(*heartbeat, now)
                                   : on_heartbeat(*heartbeat, from, now, out);
    if (auto* refusal = std::get_if<Refusal>(&answer)) {
      refusal->generation = generation_;
      out.warnings.push_back(fmt::format("refused {}: {}", heartbeat->device, refusal->reason));
    }
    out.messages.emplace_back(from, std::move(answer));
  } else if (auto* request = std::get_if<protocol::Request>(&message)) {
    on_request(std::move(*request), from, now, out);
  } else if (const auto* knock = std::get_if<protocol::Knock>(&message)) {
    if (auto answer = door_.answer(*knock, membership_, now))
      out.messages.emplace_back(from, std::move(*answer));
  } else if (std::holds_alternative<Refusal>(message)) {
    // This is how a message of another protocol version reads. Any answer tells the peer ours.
    out.messages.emplace_back(from, std::move(message));
  }
}

protocol::Message Shard::on_heartbeat(const Heartbeat& heartbeat, const Route& from, Instant now,
                                      ShardEffects& out) {
  const protocol::ClientState& state = heartbeat.state;
  const std::uint32_t id = heartbeat.sender.id;
  const bool from_chief = id == protocol::kChiefId;
  ClientSession* sender = nullptr;
  if (id != protocol::kObserverId) {
    auto problem = generation_ != 0 ? wrong_job(heartbeat.shape, shape_)
                                    : wrong_server(heartbeat.shape, options_.index, options_.count);
    if (!problem) problem = wrong_name(heartbeat.shape, options_.job_name);
    // Only the chief opens a generation, but any client in one may bring it to a restarted shard.
    if (!problem && generation_ == 0 && state.generation != 0 &&
        state.directive.phase >= Phase::kTraining) {
      problem = open(heartbeat, now);
    }
    if (!problem && shape_.trainers != 0 && id >= shape_.trainers &&
        heartbeat.sender.is_trainer()) {
      problem = fmt::format("the chief's cluster has only {} workers", shape_.trainers);
    }
    if (problem) return Refusal{*problem};
    if (from_chief || state.generation == 0 || state.generation == generation_)
      sender = session(id);
  }

  const auto verdict =
      sender != nullptr ? sender->admit(heartbeat, from, now) : ClientSession::Verdict::kWait;
  if (verdict == ClientSession::Verdict::kDuplicate) {
    return Refusal{
        from_chief
            ? "another live process is this job's chief; start only one, and list it in every "
              "task's cluster"
            : "another live process has its place in the job; give each its own --task-index"};
  }
  if (verdict != ClientSession::Verdict::kAdmitted) sender = nullptr;
  // A heartbeat that was overtaken is answered, but what it says is out of date.
  if (sender != nullptr && sender->nonce() == heartbeat.nonce) {
    if (from_chief && state.generation != 0 && state.generation != generation_) {
      if (auto problem = open(heartbeat, now)) return Refusal{*problem};
    }
    if (generation_ != 0 && state.generation == generation_) follow(heartbeat, *sender, now);
  }
  review(now, out);

  protocol::Status answer = status(now);
  answer.nonce = heartbeat.nonce;
  answer.is_express = heartbeat.is_express;
  trainers_present_ = answer.present - answer.evaluators;
  trainers_working_ = answer.working;
  if (heartbeat.wants_trainers && generation_ != 0) answer.trainers = trainers(now);
  if (sender == nullptr) return answer;
  if (heartbeat.sender.is_trainer() || from_chief) heard_at_ = now;
  if (from_chief) advisory_settings_ = heartbeat.advisory_settings;
  answer.advice = differing_settings(heartbeat.advisory_settings, advisory_settings_);
  if (!answer.advice.empty())
    out.warnings.push_back(
        fmt::format("{} differs from the chief: {}", heartbeat.device, answer.advice));
  add_terms(heartbeat, *sender, now, answer);
  if (generation_ != 0 && state.generation == generation_) {
    answer.wants_restore = from_chief && wants_restore_;
    answer.grant = sender->lease.grant;
    answer.budget_dealt = sender->lease.is_last && sender->nonce() == heartbeat.nonce;
    if (heartbeat.wants_ledger && options_.index == 0)
      answer.ledger = std::make_shared<protocol::Ledger>(budget_.ledger(heartbeat.holdings.center));
  }
  answer.rank_work = sender->work();
  return answer;
}

protocol::Status Shard::on_follower(const Heartbeat& heartbeat, Instant now) {
  protocol::Status answer = status(now);
  answer.nonce = heartbeat.nonce;
  answer.is_express = heartbeat.is_express;
  ClientSession* sender = heartbeat.state.generation == generation_ && heartbeat.sender.is_trainer()
                              ? session(heartbeat.sender.id)
                              : nullptr;
  if (sender == nullptr || !sender->was_taken() ||
      !sender->is_held_by(heartbeat.sender.incarnation))
    return answer;
  sender->replies(heartbeat.sender.follower).acknowledge(heartbeat.acked);
  add_terms(heartbeat, *sender, now, answer);
  return answer;
}

void Shard::add_terms(const Heartbeat& heartbeat, ClientSession& sender, Instant now,
                      protocol::Status& answer) {
  answer.credit_bytes = credit_bytes();
  answer.chunk_bytes = chunk_bytes();
  answer.held = sender.replies(heartbeat.sender.follower).held();
  if (generation_ == 0 || heartbeat.state.generation != generation_) return;
  answer.wants_weights =
      bootstrap_.wants(heartbeat.sender.id, sender,
                       {job_step_, chief_.is_present(now) ? chief_.state().job_step : 0}, now);
  answer.wants_frozen = bootstrap_.is_done() &&
                        frozen_.lender(chief_, membership_, directive_.frozen_hash, now) == &sender;
}

std::optional<std::string> Shard::open(const Heartbeat& heartbeat, Instant now) {
  const protocol::JobShape& shape = heartbeat.shape;
  std::string too_large =
      fmt::format("a shard of {} does not fit in this server's memory; add servers",
                  format_bytes(static_cast<double>(shape.shard_size) * sizeof(float)));
  if (shape.trainers > kMaxTrainers) return "its cluster has too many workers";
  if (shape.shard_size > options_.max_center_bytes / sizeof(float)) return too_large;
  try {
    center_ = Center(shape.shard_size);
  } catch (const std::bad_alloc&) {
    return too_large;
  }
  generation_ = heartbeat.state.generation;
  shape_ = shape;
  directive_ = heartbeat.state.directive;
  reason_.clear();
  advanced_at_ = worked_at_ = now;
  const std::uint64_t exchanged = shape.shard_size - shape.frozen_size;
  load_.center_bytes = exchanged * sizeof(float);
  frozen_ = FrozenPart({exchanged, shape.shard_size});
  restarted_ = directive_.phase >= Phase::kTraining;
  membership_ = Membership(shape.trainers, options_.lease);
  bootstrap_ = Bootstrap(exchanged, restarted_, now, options_.lease);
  rounds_ = {};
  clocked_rounds_ = {};
  judge_ = OutlierJudge(directive_.outlier_ratio);
  suspects_.clear();
  wants_restore_ = true;
  job_step_ = copy_step_ = 0;
  budget_ = Budget(directive_, options_.shard_incarnation, now, restarted_);
  return std::nullopt;
}

void Shard::follow(const Heartbeat& heartbeat, ClientSession& sender, Instant now) {
  const protocol::JobDirective& directive = sender.state().directive;
  const std::uint32_t id = heartbeat.sender.id;
  const bool from_chief = id == protocol::kChiefId;
  job_step_ = std::max(job_step_, sender.state().job_step);
  if (from_chief) copy_step_ = std::max(copy_step_, sender.state().job_step);
  if (from_chief) {
    if (directive_.phase == Phase::kSeeding && directive.phase == Phase::kTraining)
      budget_ = Budget(directive_, options_.shard_incarnation, now, false);
    alarm_ = directive.phase == Phase::kTraining ? heartbeat.reason : "";
    wants_restore_ = wants_restore_ && heartbeat.restored != options_.shard_incarnation;
    for (const protocol::TrainerRecord& record : heartbeat.trainers) {
      if (ClientSession* known = membership_.session(record.rank)) known->recall(record);
    }
  }
  if (directive_.spent.steps == 0) directive_.spent = directive.spent;
  if (from_chief || directive.phase > Phase::kTraining) {
    advance(directive.phase, directive.outcome, from_chief ? heartbeat.reason : "", now);
  }
  if (options_.index == 0) coordinate(heartbeat, sender, now);
}

void Shard::coordinate(const Heartbeat& heartbeat, ClientSession& sender, Instant now) {
  const Membership::Tally tally = membership_.tally(now);
  budget_.hear(heartbeat, sender, tally);
  budget_.review(membership_, tally, now);
  if (tally.working > 0) worked_at_ = now;
  const bool from_trainer = heartbeat.sender.is_trainer();
  const Activity activity = sender.state().activity;
  const std::uint32_t all = tally.heard + membership_.absent(tally);
  // Once the budget is spent, those who took no step cannot make up for the others.
  const std::uint64_t steps = budget_.total(tally).steps;
  const bool spent = steps >= directive_.max_steps;
  if (from_trainer && (activity == Activity::kDiverged || activity == Activity::kFailed) &&
      2 * tally.broken > (steps >= directive_.budget_steps ? tally.stepped : all)) {
    advance(Phase::kDraining, Outcome::kFailed, sender.device() + ": " + heartbeat.reason, now);
  }
  if (directive_.phase != Phase::kTraining) return;
  if (spent) directive_.spent = budget_.total(tally);

  // Programs with loops of their own settle when they like. The others get a while to come back.
  const bool all_settled = tally.settled + tally.broken == all;
  const bool is_over = tally.settled > 0 && tally.working == 0 &&
                       (all_settled || now > worked_at_ + options_.linger);
  if (spent || (is_over && (all_settled || directive_.budget_steps == protocol::kNoBudget))) {
    advance(Phase::kDraining, Outcome::kFinished, {}, now);
  } else if (is_over) {
    advance(Phase::kDraining, Outcome::kPeerLost,
            "some workers' loops have ended short of train.steps, and the others are gone", now);
  } else if (from_trainer && sender.is_working(now)) {
    budget_.grant(heartbeat.sender.id, membership_, missing(tally), tally, now);
  }
}

template <class Visit>
void Shard::each_session(const Visit& visit) {
  visit(chief_);
  for (auto& entry : evaluators_) visit(entry.second);
  for (ClientSession& each : membership_.sessions()) visit(each);
}

void Shard::wake(Instant now, Duration suspension) {
  heard_at_ = now;
  each_session([&](ClientSession& each) { each.excuse(suspension); });
}

void Shard::disconnect(const Route& route) {
  each_session([&](ClientSession& each) { each.close(route); });
}

void Shard::tick(Instant now, ShardEffects& out) {
  followers_ = membership_.tally(now).followers;
  each_session([&](ClientSession& each) {
    const auto news = each.news(now);
    if (!news || options_.index != 0 || directive_.phase >= Phase::kSaved) return;
    (each.is_present(now) ? out.notes : out.warnings)
        .push_back(fmt::format("{}{} {}", &each == &chief_ ? "the chief, " : "",
                               printable(each.device()) + (&each == &chief_ ? "," : ""), *news));
  });
  review(now, out);
}

std::vector<protocol::TrainerRecord> Shard::trainers(Instant now) const {
  std::vector<protocol::TrainerRecord> rows = membership_.trainers(now);
  for (protocol::TrainerRecord& row : rows)
    row.has_data_left = budget_.dealer().is_owed_by(row.rank);
  return rows;
}

void Shard::advance(Phase phase, Outcome outcome, const std::string& reason, Instant now) {
  // The chief's closing is the last word. Until then the worst news stands.
  if (directive_.phase == Phase::kClosed) return;
  if (phase > Phase::kTraining && (phase == Phase::kClosed || outcome >= directive_.outcome)) {
    if (!reason.empty() && (reason_.empty() || outcome != directive_.outcome)) reason_ = reason;
    directive_.outcome = outcome;
  }
  if (phase <= directive_.phase) return;
  directive_.phase = phase;
  advanced_at_ = now;
}

protocol::Status Shard::status(Instant now) const {
  const Membership::Tally tally = membership_.tally(now);
  protocol::Work total = budget_.total(tally);
  total += directive_.spent.beyond(total);
  return {.shard_incarnation = options_.shard_incarnation,
          .generation = generation_,
          .directive = directive_,
          .filled = bootstrap_.is_done(),
          .has_frozen = frozen_.is_whole(),
          .stopping = interrupted_at_.has_value(),
          .chief_present = chief_.is_present(now),
          .copy_step = copy_step_,
          .trainer_stopping = tally.any_stopping,
          .ranks = static_cast<std::uint32_t>(membership_.sessions().size()),
          .wanted_steps = tally.wanted_steps,
          .first_loss = tally.first_loss,
          .working = tally.working,
          .present = tally.present + evaluators_present(now),
          .evaluators = evaluators_present(now),
          .round = std::max(rounds_.next(), tally.latest_round),
          .awaited_rank = budget_.is_gathering() && options_.index == 0
                              ? membership_.first_unready()
                              : rounds_.awaited_rank(),
          .total = total,
          .load = load_,
          .reason = reason_,
          .alarm = alarm_,
          .data_fault = budget_.dealer().fault()};
}

void Shard::interrupt(Instant now) {
  if (interrupted_at_) return;
  interrupted_at_ = now;
  checkpoints_at_interrupt_ = chief_.state().checkpoints;
}

std::optional<Shard::End> Shard::end(Instant now) const {
  const Membership::Tally tally = membership_.tally(now);
  // A chief that dies after saving has nothing left to say.
  if (directive_.phase == Phase::kClosed ||
      (directive_.phase == Phase::kSaved && !chief_.is_present(now) &&
       now > advanced_at_ + options_.lease)) {
    const bool lingering = directive_.outcome == Outcome::kFinished && missing(tally) > 0 &&
                           now < advanced_at_ + options_.linger;
    if (!interrupted_at_ && (lingering || tally.present + evaluators_present(now) > 0))
      return std::nullopt;
    return End{directive_.outcome, reason_};
  }
  if (interrupted_at_) {
    const Duration stay = now - *interrupted_at_;
    const bool saved = chief_.state().checkpoints > checkpoints_at_interrupt_;
    const bool is_needed = chief_.is_present(now) &&
                           (directive_.phase > Phase::kTraining || (!saved && stay < kLongestStay));
    if (directive_.phase < Phase::kTraining || (stay > kLeastStay && !is_needed)) {
      return End{Outcome::kInterrupted, {}};
    }
  }
  if (now - heard_at_ < options_.timeout) return std::nullopt;
  return End{Outcome::kPeerLost,
             fmt::format("gave up after {:.0f} s of waiting for {}; check that it is running and "
                         "can reach this server, or raise network.timeout_seconds",
                         to_seconds(options_.timeout), awaited(now))};
}

std::string Shard::awaited(Instant now) const {
  const Membership::Tally tally = membership_.tally(now);
  if (directive_.phase != Phase::kClosed) {
    if (!chief_.is_present(now)) return "the chief";
    return directive_.phase == Phase::kTraining && tally.present == 0 ? "any worker" : "";
  }
  if (missing(tally) == 0) return {};
  return fmt::format("{} of the tasks to start and learn that the job is over", missing(tally));
}

std::uint32_t Shard::missing(const Membership::Tally& tally) const {
  const auto heard = static_cast<std::uint32_t>(evaluators_.size());
  return membership_.absent(tally) + directive_.evaluators - std::min(directive_.evaluators, heard);
}

std::uint32_t Shard::evaluators_present(Instant now) const {
  return static_cast<std::uint32_t>(
      std::count_if(evaluators_.begin(), evaluators_.end(),
                    [&](const auto& entry) { return entry.second.is_present(now); }));
}

ClientSession* Shard::session(std::uint32_t id) {
  if (id == protocol::kChiefId) return &chief_;
  if (id - protocol::kFirstEvaluatorId < protocol::kMaxEvaluators) {
    return &evaluators_.try_emplace(id, options_.lease).first->second;
  }
  return generation_ != 0 ? membership_.session(id) : nullptr;
}

}  // namespace easgd::ps
