#include "easgd/job/end_watch.h"

#include "easgd/base/log.h"
#include "easgd/base/object_store.h"
#include "easgd/metrics/summary.h"
#include "easgd/storage/run_directory.h"

namespace easgd {

EndWatch::EndWatch(const Job& job)
    : folder_(job.settings.run_dir),
      guest_(folder_.value_or("")),
      earlier_(finished_generation()) {}

std::uint64_t EndWatch::finished_generation() const {
  if (!folder_ || !guest_.is_welcome()) return 0;
  const auto summary = read_summary(RunDirectory(*folder_).summary_file());
  return summary && summary->outcome == protocol::Outcome::kFinished ? summary->generation : 0;
}

bool EndWatch::has_finished() const {
  try {
    const store::Impatient impatient;
    const std::uint64_t generation = finished_generation();
    if (generation == 0 || generation == earlier_) return false;
  } catch (const StoreFailure&) {
    return false;
  }
  log::info("the run in " + *folder_ + " has finished");
  return true;
}

}  // namespace easgd
