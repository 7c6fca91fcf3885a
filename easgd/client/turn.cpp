#include "easgd/client/turn.h"

#include <fmt/format.h>

#include <algorithm>
#include <tuple>
#include <utility>

#include "easgd/base/invariant.h"
#include "easgd/base/random.h"
#include "easgd/base/text.h"

namespace easgd {

CenterView view_of(std::span<const ShardLink> links, std::uint64_t joined) {
  const protocol::Status& first = links.front().status();
  CenterView view{.first_is_down = links.front().is_down(),
                  .awaited_rank = first.awaited_rank,
                  .grant = first.grant,
                  .ledger = links.front().ledger(),
                  .budget_dealt = first.budget_dealt,
                  .ranks = first.ranks,
                  .first_incarnation = first.shard_incarnation,
                  .others_steps = first.total.steps - first.rank_work.steps,
                  .own_steps = first.rank_work.steps,
                  .round_trip = links.front().round_trip()};
  bool disagree = false;
  bool knows_all = true;
  for (const ShardLink& link : links) {
    const protocol::Status& status = link.status();
    const bool up = !link.is_down();
    const bool begun = status.directive.phase >= protocol::Phase::kTraining;
    for (std::size_t channel = 0; channel < kChannels; ++channel) {
      view.transfers[channel] += {link.busy(channel), link.result(channel)};
    }
    view.confirmed = view.confirmed && (link.confirmed() || !up);
    view.reachable = view.reachable && up && status.nonce != 0;
    view.admitted = view.admitted && up && status.credit_bytes > 0;
    view.whole =
        view.whole && up && status.filled && (joined == 0 ? begun : status.generation == joined);
    view.wants_weights = view.wants_weights || link.wants_weights();
    view.has_frozen = view.has_frozen && status.has_frozen;
    view.wants_frozen = view.wants_frozen || link.wants_frozen();
    view.wants_restore = view.wants_restore || link.wants_restore();
    view.any_stopping = view.any_stopping || (up && status.stopping);
    view.all_stopping = view.all_stopping && status.stopping;
    view.superseded = view.superseded || link.is_superseded();
    knows_all = knows_all && status.nonce != 0;
    view.center = Random(view.center, status.shard_incarnation).next() | 1U;
    view.exchange_bytes += link.exchange_bytes();
    if (begun) {
      disagree = disagree || (view.generation != 0 && view.generation != status.generation);
      view.generation = status.generation;
    }
    if (joined != 0 && status.generation != joined) continue;

    const auto progress = [](const protocol::JobDirective& each) {
      return std::tie(each.phase, each.outcome, each.spent.steps);
    };
    if (progress(status.directive) > progress(view.directive)) {
      view.directive = status.directive;
    }
    if (status.rank_work.steps > view.rank_work.steps) view.rank_work = status.rank_work;
    view.round = std::max(view.round, status.round);
    if (!up) continue;
    view.chief_present = view.chief_present || status.chief_present;
    view.trainer_stopping = view.trainer_stopping || status.trainer_stopping;
    view.working = std::max(view.working, status.working);
    view.present = std::max(view.present, status.present);
    view.evaluators = std::max(view.evaluators, status.evaluators);
    if (!status.held.empty()) view.awaited_rank = status.awaited_rank;
  }
  if (view.whole &&
      std::ranges::all_of(links, &protocol::Status::chief_present, &ShardLink::status)) {
    const auto [least, most] = std::ranges::minmax_element(
        links, {}, [](const ShardLink& link) { return link.status().copy_step; });
    view.copy_steps = {least->status().copy_step, most->status().copy_step};
  }
  if (disagree) view.generation = 0;
  if (!knows_all) view.center = 0;
  if (first.generation != joined) view.grant = nullptr;
  return view;
}

std::string reason_in(std::span<const protocol::Status> statuses) {
  for (const protocol::Status& status : statuses) {
    if (!status.reason.empty()) return printable(status.reason);
  }
  return {};
}

void Turn::start(std::size_t channel, const sync::Transfer& transfer) {
  invariant(!std::exchange(view.transfers.at(channel).busy, true), "a transfer's channel is idle");
  effects.transfers[channel] = transfer;
}

void Deadline::wait(Turn& turn, Duration patience, const char* awaited) {
  using namespace std::chrono_literals;
  constexpr Duration kReminderInterval = 15s;
  // A silent shard is the likelier cause, and its link is about to say so.
  constexpr Duration kTimeForTheLink = 300ms;
  const Duration before = waited_;
  waited_ +=
      std::min<Duration>(turn.now - std::exchange(last_turn_, turn.now).value_or(turn.now), 1s);
  const auto what = [&] { return fmt::format(fmt::runtime(awaited), turn.view.awaited_rank); };
  if (waited_ >= patience + kTimeForTheLink) {
    throw Error(fmt::format("gave up after {:.0f} s of waiting for {}; check the other tasks' "
                            "logs, or raise network.timeout_seconds",
                            to_seconds(patience), what()),
                ExitCode::kPeerUnreachable);
  }
  if (waited_ / kReminderInterval > before / kReminderInterval && waited_ < patience)
    turn.effects.warnings.push_back(
        fmt::format("waiting for {} ({:.0f} s)", what(), to_seconds(waited_)));
}

}  // namespace easgd
