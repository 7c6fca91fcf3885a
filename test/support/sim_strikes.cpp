#include "test/support/sim_strikes.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "easgd/base/process.h"

namespace easgd::test {
namespace {

using namespace std::chrono_literals;

constexpr std::uint64_t kStruckSteps = 90;
constexpr int kMostRestarts = 40;

SimJobOptions drawn_job(Random& random) {
  const auto one_of = [&](const auto& registry) {
    return std::next(registry.begin(), static_cast<int>(random.below(registry.size())))->first;
  };
  const std::string algorithm = environment("EASGD_ALGORITHM").value_or(one_of(sync::algorithms()));
  SimJobOptions options{
      .shards = static_cast<std::uint32_t>(1 + random.below(3)),
      .workers = static_cast<std::uint32_t>(1 + random.below(random.below(8) == 0 ? 6 : 3)),
      .settings = {"elastic.algorithm=" + algorithm, "elastic.wire=" + one_of(sync::codecs()),
                   "elastic.outer_momentum=0.5", "elastic.momentum=0.5",
                   "elastic.communication_period=4",
                   "network={lease_seconds: 3, timeout_seconds: 60}", "train.batch_size=2"},
      .faults = {random.uniform(0, 0.15), random.uniform(0, 0.15), 1ms * (1 + random.below(60))},
      .seed = random.next()};
  for (const char* setting :
       {"elastic.overlap=false", "elastic.table_period=3", "elastic.sparse=false"}) {
    if (random.below(3) == 0) options.settings.emplace_back(setting);
  }
  if (sync::algorithms().at(algorithm).has_clocked_rounds) {
    options.settings.push_back(fmt::format("elastic.fragments={}", 1 + random.below(3)));
  } else if (random.below(8) == 0) {
    options.settings.emplace_back("train.deterministic=true");
  }
  SimData& data = options.data;
  const std::uint64_t kind = random.below(5);
  if (kind == 0) {
    options.settings.push_back(fmt::format("train.steps={}", kStruckSteps));
    return options;
  }
  data.epochs = 1 + random.below(2);
  data.by_worker = kind == 1;
  data.window = kind == 2 || (data.by_worker && random.below(2) == 0) ? 1 + random.below(20) : 0;
  data.lengths.resize(data.by_worker ? options.workers : data.window > 0 ? 1 + random.below(4) : 1);
  for (std::uint64_t& length : data.lengths)
    length = 1 + random.below(3 * kStruckSteps / data.epochs / data.lengths.size());
  options.settings.emplace_back("train.steps=null");
  options.settings.push_back(fmt::format("train.epochs={}", data.epochs));
  return options;
}

class Striker {
 public:
  Striker(SimJob& job, const SimJobOptions& options, std::string& events)
      : job_(job),
        options_(options),
        random_(job.random()),
        events_(events),
        began_at_(job.now()) {}

  void strike() {
    for (std::uint64_t volley = 1 + random_.below(4); volley > 0; --volley) {
      // Often at the start, or just as the job begins to end.
      const std::uint64_t when = random_.below(6);
      const Instant latest = job_.now() + 1ms * random_.below(when == 0   ? 200
                                                              : when == 1 ? 8000
                                                                          : 2500);
      job_.run_until([&] { return job_.now() >= latest || (when == 1 && is_ending()); });
      if (when == 1) job_.run_for(1ms * random_.below(300));
      for (std::uint64_t blow = 1 + random_.below(3); blow > 0; --blow) strike_one();
    }
    job_.run_for(1ms * random_.below(8000));
  }

  void mend() {
    note("mends");
    for (SimJob::Process* process : frozen_) process->alive = true;
    for (SimJob::Process* process : cut_) process->cut_off = false;
    for (std::size_t shard = 0; shard < options_.shards; ++shard) {
      if (job_.is_stopped(shard))
        random_.below(2) == 0 ? job_.resume_shard(shard) : job_.restart_shard(shard);
    }
    // Someone must be left, and a worker takes over only from a chief that it has outlived.
    const bool needs_all = options_.data.by_worker ||
                           std::ranges::count(options_.settings, "train.deterministic=true") > 0;
    for (const std::size_t rank : dead_workers_) {
      if (rank == 0 || needs_all || random_.below(2) == 0) restart(rank);
    }
    if (chief_is_dead_ && random_.below(2) == 0) restart(std::nullopt);
    job_.run_until([&] {
      for (std::size_t rank = 0; rank < options_.workers && !has_finished(); ++rank) {
        if (job_.worker(rank).exit_code > ExitCode::kFailed) restart(rank);
      }
      if (job_.chief().exit_code > ExitCode::kFailed && !has_finished()) restart(std::nullopt);
      return job_.is_still() || job_.now() > began_at_ + 10min || restarts_ > kMostRestarts;
    });
  }

 private:
  bool is_ending() {
    return job_.disk.summary || job_.chief().view().ending() || job_.worker(0).view().budget_dealt;
  }
  bool has_finished() const {
    return job_.disk.summary && job_.disk.summary->outcome == protocol::Outcome::kFinished;
  }
  void note(const std::string& event) {
    events_ += fmt::format("{:.3f} {}\n", to_seconds(job_.now() - began_at_), event);
  }

  void restart(std::optional<std::size_t> rank) {
    note(rank ? fmt::format("starts worker {}", *rank) : "starts the chief");
    ++restarts_;
    // A finished run's tasks exit before they connect.
    if (rank && has_finished()) return;
    rank ? job_.restart_worker(*rank) : job_.restart_chief();
  }

  void strike_one() {
    const std::size_t rank = random_.below(options_.workers);
    const std::size_t shard = random_.below(options_.shards);
    const bool is_chief = random_.below(3) == 0;
    SimJob::Process& process = is_chief ? job_.chief() : job_.worker(rank);
    const std::string name = is_chief ? "the chief" : fmt::format("worker {}", rank);
    const std::uint64_t kind = random_.below(8);
    if (kind == 0) {
      note(fmt::format("stops shard {}", shard));
      job_.stop_shard(shard);
    } else if (kind <= 2) {
      note(fmt::format("restarts shard {}", shard));
      job_.restart_shard(shard);
    } else if (process.exit_code) {
      return;
    } else if (kind <= 5) {
      note("kills " + name);
      frozen_.erase(&process);
      job_.kill(process, random_.below(2) == 0);
      is_chief    ? void(chief_is_dead_ = kind == 5)
      : kind == 5 ? void(dead_workers_.insert(rank))
                  : void(dead_workers_.erase(rank));
      if (kind != 5) restart(is_chief ? std::nullopt : std::optional(rank));
    } else if (kind == 6) {
      note("cuts off " + name);
      process.cut_off = true;
      cut_.push_back(&process);
    } else if (std::exchange(process.alive, false)) {
      note("freezes " + name);
      frozen_.insert(&process);
    }
  }

  SimJob& job_;
  const SimJobOptions& options_;
  Random& random_;
  std::string& events_;
  Instant began_at_;
  std::set<SimJob::Process*> frozen_;
  std::vector<SimJob::Process*> cut_;
  std::set<std::size_t> dead_workers_;
  bool chief_is_dead_ = false;
  int restarts_ = 0;
};

}  // namespace

std::string broken_guarantee(const SimJob& job) {
  const SimDisk& disk = job.disk;
  if (!job.is_still()) return "the job never ended";
  if (!disk.summary || disk.summary->outcome != protocol::Outcome::kFinished)
    return "the job did not finish: " +
           (disk.summary ? disk.summary->reason : "there is no summary");
  if (!disk.model || *disk.model != disk.checkpoints.back().center)
    return "the model is not the last checkpoint";
  if (const auto missed = job.missed_in(*disk.model); !missed.empty())
    return fmt::format("samples were missed: {}", missed);
  if (disk.summary->missed_and_repeated.value_or(std::pair(0, 0)).first != 0)
    return "the summary says that samples were missed";
  if (disk.summary->work.steps > job.steps_taken + disk.earlier_steps)
    return "steps were counted twice";
  std::uint64_t steps = 0;
  for (const SimDisk::Checkpoint& checkpoint : disk.checkpoints) {
    if (std::exchange(steps, checkpoint.manifest.work.steps) > checkpoint.manifest.work.steps)
      return "a checkpoint has fewer steps than the one before";
    // Momentum and summed changes overshoot, but nothing comes near a new process's own weights.
    const auto [least, most] = std::ranges::minmax(job.values_of(checkpoint.center));
    if (least < SimJob::kStart - 3 || most > SimJob::kOptimum + 3)
      return fmt::format("a checkpoint is unsound, with values from {} to {}", least, most);
  }
  return {};
}

Story strike(std::uint64_t seed) {
  Random random(seed);
  SimJobOptions options = drawn_job(random);
  Story story;
  SimDisk disk;
  // A job may also be killed whole, and resumed with other numbers of tasks.
  for (bool resumes = random.below(5) == 0;; resumes = false) {
    story.events += fmt::format("{} shards, {} workers, {}, parts {}, window {}, by worker {}\n",
                                options.shards, options.workers, options.settings,
                                options.data.lengths, options.data.window, options.data.by_worker);
    SimJob job(options, disk);
    for (Duration& time : job.step_times) time = 1ms * (40 + random.below(120));
    Striker striker(job, options, story.events);
    striker.strike();
    if (resumes && !job.disk.summary) {
      disk = job.disk;
      disk.earlier_steps = job.steps_taken;
      options.shards = static_cast<std::uint32_t>(1 + random.below(3));
      if (!options.data.by_worker)
        options.workers = static_cast<std::uint32_t>(1 + random.below(4));
      story.events += job.logs();
      continue;
    }
    striker.mend();
    story.events += job.logs();
    story.broken_guarantee = broken_guarantee(job);
    if (!story.broken_guarantee.empty()) return story;
    if (options.data.lengths.empty() && job.disk.summary->work.steps < kStruckSteps)
      story.broken_guarantee = "the budget was not met";
    if (job.disk.summary->work.outliers > 1) story.broken_guarantee = "sound workers were refused";
    for (std::size_t rank = 0; rank < options.workers; ++rank) {
      if (job.worker(rank).exit_code == ExitCode::kFailed || job.worker(rank).failed_after_the_end)
        story.broken_guarantee = fmt::format("worker {} did not exit 0", rank);
    }
    return story;
  }
}

}  // namespace easgd::test
