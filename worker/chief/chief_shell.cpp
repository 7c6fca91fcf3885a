#include "worker/chief/chief_shell.h"

#include "easgd/base/log.h"
#include "easgd/base/process.h"
#include "easgd/base/signals.h"

namespace easgd::worker {

// It connects first, so that nobody takes its place while it reads a large checkpoint.
ChiefShell::ChiefShell(Training& training, std::unique_ptr<FolderClaim> claim, bool stands_in)
    : job_(training.job()),
      stands_in_(stands_in),
      claim_(std::move(claim)),
      client_(training.connect(protocol::kChiefId)) {
  if (claim_) client_->announce({.term = claim_->term(), .run_id = claim_->identity()});
  recorder_.emplace(training, claim_ ? std::optional(RunDirectory(claim_->folder())) : std::nullopt,
                    claim_.get(), stands_in);
  store_.emplace(training, claim_.get(), stands_in);
  if (RowKeeper* rows = store_->rows()) recorder_->read_rows_from(rows->client());
  chief_.emplace(training, *store_, *recorder_, fresh_id());
}

std::optional<ExitCode> ChiefShell::run(const std::stop_token& abandon,
                                        const std::function<std::string()>& task_failure) {
  try {
    client_->drive([&](Turn& turn) {
      if (abandon.stop_requested() && !turn.view.transfers[0].busy) return true;
      const std::vector<protocol::Status> statuses = client_->statuses();
      return chief_->advance(turn, {statuses, stop_is_for_the_job(), task_failure()});
    });
  } catch (const std::exception& failure) {
    chief_->fail(failure);
    leave();
    if (chief_->is_deposed()) return std::nullopt;
    throw;
  }
  leave();
  const Summary& summary = chief_->summary();
  if (chief_->is_deposed() || chief_->state().activity != protocol::Activity::kLeft)
    return std::nullopt;
  if (summary.outcome == protocol::Outcome::kInterrupted) return stop_exit_code();
  if (summary.outcome == protocol::Outcome::kFinished) return ExitCode::kFinished;
  throw Error((chief_->has_only_heard() ? protocol::kJobFailed : "") + summary.reason,
              protocol::exit_code(summary.outcome));
}

void ChiefShell::leave() {
  if (chief_->is_deposed()) {
    log::warning("another task has taken over as the chief");
    return client_.reset();
  }
  if (claim_) {
    const RunDirectory run(claim_->folder());
    claim_.reset();
    MetricsLog::collect_if_free(run);
  }
  protocol::ClientState state = chief_->state();
  state.activity = protocol::Activity::kLeft;
  if (state.directive.phase != protocol::Phase::kClosed) return client_->leave(state);
  client_->leave(state, chief_->summary().reason);
  // Schedulers end the whole job when its chief exits, and tasks that have left may still be going.
  if (chief_->has_other_trainers() || !job_.cluster.tasks("evaluator").empty())
    std::this_thread::sleep_for(std::chrono::milliseconds(150));
}

}  // namespace easgd::worker
