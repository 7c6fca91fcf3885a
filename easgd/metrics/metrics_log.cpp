#include "easgd/metrics/metrics_log.h"

#include <fmt/format.h>

#include <cmath>

#include "easgd/base/folders.h"
#include "easgd/base/log.h"
#include "easgd/base/object_store.h"
#include "easgd/base/process.h"
#include "easgd/base/time.h"
#include "easgd/config/document.h"

namespace easgd {
namespace {

/// Oldest first.
std::vector<std::string> inbox_of(const RunDirectory& run) {
  std::vector<std::string> paths;
  for (const std::string& name : names_in(run.inbox())) {
    if (name.ends_with(".jsonl")) paths.push_back(run.inbox() + "/" + name);
  }
  return paths;
}

}  // namespace

MetricsLog::MetricsLog(const std::optional<RunDirectory>& run, const FolderClaim* claim)
    : run_(run), claim_(claim), guest_(run ? run->path() : "") {}

void MetricsLog::warn(const std::exception& failure) {
  if (!std::exchange(warned_, true)) log::warning(failure.what());
}

void MetricsLog::append(const std::string& line) {
  if (!is_url(run_->path()) || !claim_->is_held()) claim_->check();
  if (std::exchange(moves_, claim_->moves()) != claim_->moves()) {
    run_.emplace(claim_->folder());
    lines_.reset();
    events_.reset();
  }
  const std::string path = run_->metrics_file();
  // The last holder may wake with the file open, so it is left with the old copy.
  if (!lines_ && claim_->follows_a_loss() && !is_url(path) && file_exists(path))
    claim_->publish(path, [&](const std::string& draft) { write_file(draft, {read_file(path)}); });
  if (!lines_) lines_ = AppendedFile::open(path, claim_->watch());
  lines_->append(line);
}

std::uint64_t MetricsLog::last_steps() const {
  if (!run_ || !file_exists(run_->metrics_file())) return 0;
  const MappedFile file(run_->metrics_file());
  const std::size_t line = file.bytes().rfind(R"({"kind":"train")");
  const std::string_view key = R"("steps":)";
  const std::size_t at = line == std::string_view::npos ? line : file.bytes().find(key, line);
  if (at == std::string_view::npos) return 0;
  return std::strtoull(std::string(file.bytes().substr(at + key.size(), 20)).c_str(), nullptr, 10);
}

void MetricsLog::collect() {
  const store::Impatient impatient;
  try {
    for (const std::string& path : run_ ? inbox_of(*run_) : std::vector<std::string>()) {
      append(read_file(path));
      claim_->remove(path);
    }
  } catch (const Error& failure) {
    warn(failure);
  }
}

void MetricsLog::collect_if_free(const RunDirectory& run) {
  const store::Impatient impatient;
  try {
    while (!inbox_of(run).empty()) {
      const auto last = FolderClaim::holder_of(run.path());
      if (last && !last->is_released) return;
      const auto claim =
          FolderClaim::take_after(run.path(), {.is_brief = true}, last ? last->term : 0);
      if (!claim) return;
      MetricsLog log(run, claim.get());
      log.collect();
      AppendedFile::flush_all();
      if (log.warned_) return;
    }
  } catch (const ClaimLost&) {  // Its next holder collects them.
  } catch (const Error& failure) {
    log::warning(failure.what());
  }
}

void MetricsLog::write(const std::string& kind, const protocol::Work& done,
                       const Scalars& scalars) {
  if (!run_ || (claim_ == nullptr && !guest_.is_welcome())) return;
  const double now = wall_seconds();
  std::string line = fmt::format(
      R"({{"kind":"{}","time":{:.3f},"steps":{},"samples":{},"wire_bytes":{},"train_seconds":{:.3f})",
      kind, now, done.steps, done.samples, done.wire_bytes, done.seconds);
  Scalars tagged;
  for (const auto& [name, value] : scalars) {
    line += fmt::format(",{}:{}", config::json_text(name),
                        std::isfinite(value) ? fmt::format("{:.7g}", value) : "null");
    if (std::isfinite(value)) tagged.emplace_back(fmt::format("{}/{}", kind, name), value);
  }
  line += "}\n";
  const store::Impatient impatient;
  try {
    if (claim_ != nullptr) {
      collect();
      append(line);
    } else {
      make_folder(run_->inbox());
      write_file(fmt::format("{}/{:.6f}-{:x}.jsonl", run_->inbox(), now, fresh_id()), {line});
      collect_if_free(*run_);
    }
    // Tasks in different containers have the same process id.
    if (!events_) {
      auto events = AppendedFile::open(fmt::format("{}/events.out.tfevents.{:.0f}.easgd-{:x}",
                                                   run_->path(), now, fresh_id() >> 32U));
      events->append(event_version_record(now));
      events_ = std::move(events);
    }
    events_->append(event_scalars_record(now, static_cast<std::int64_t>(done.steps), tagged));
  } catch (const Error& failure) {
    warn(failure);
  }
}

}  // namespace easgd
