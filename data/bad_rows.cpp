#include "data/bad_rows.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "easgd/base/log.h"

namespace easgd {

void BadRows::note(const std::string& path, Count count, const std::string& problem) {
  constexpr std::uint64_t kMostInABurst = 1000;
  const std::lock_guard lock(mutex_);
  File& file = files_[path];
  const auto grow = [&](std::uint64_t Count::*field) {
    const std::uint64_t more = count.*field - std::min(count.*field, file.count.*field);
    file.count.*field += more;
    total_.*field += more;
    return more > 0;
  };
  grow(&Count::rows);
  if (!grow(&Count::bad)) return;
  if (file.first_problem.empty()) file.first_problem = problem;
  if (total_.bad > kMostInABurst &&
      static_cast<double>(total_.bad) > most_share_ * static_cast<double>(total_.rows))
    fail(total_, problem);
  if (total_.bad == 1 || (total_.bad >= 64 && std::has_single_bit(total_.bad)))
    log::warning(fmt::format("skipping bad row number {}: {}", total_.bad, problem));
}

BadRows::Count BadRows::count(const std::vector<std::string>& paths) {
  const std::lock_guard lock(mutex_);
  Count sum;
  for (const std::string& path : paths) {
    sum.rows += files_[path].count.rows;
    sum.bad += files_[path].count.bad;
  }
  return sum;
}

void BadRows::judge(const std::vector<std::string>& paths) {
  const Count sum = count(paths);
  if (sum.bad == 0) return;
  const std::lock_guard lock(mutex_);
  const std::string& first = *std::ranges::find_if(
      paths, [&](const std::string& path) { return files_[path].count.bad > 0; });
  if (static_cast<double>(sum.bad) > std::ceil(most_share_ * static_cast<double>(sum.rows)))
    fail(sum, files_[first].first_problem);
  log::warning_once(fmt::format("{} of {} rows are bad, and are skipped. The first is {}", sum.bad,
                                sum.rows, files_[first].first_problem));
}

void BadRows::fail(Count count, const std::string& example) const {
  throw InputError(
      fmt::format("{} of {} rows are bad, which is over data.max_bad_share ({}). One is {}",
                  count.bad, count.rows, most_share_, example));
}

}  // namespace easgd
