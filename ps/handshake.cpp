#include "ps/handshake.h"

#include <fmt/format.h>

#include <algorithm>

#include "easgd/base/text.h"

namespace easgd::ps {

std::optional<std::string> wrong_server(const protocol::JobShape& theirs, std::uint32_t index,
                                        std::uint32_t count) {
  if (theirs.shard_index == index && (count == 0 || theirs.shard_count == count))
    return std::nullopt;
  return fmt::format(
      "it expects server {} of {}, but this is server {}{}; give every task the same cluster",
      theirs.shard_index, theirs.shard_count, index,
      count == 0 ? "" : fmt::format(" of {}", count));
}

std::optional<std::string> wrong_name(const protocol::JobShape& theirs, const std::string& name) {
  if (name.empty()) return std::nullopt;
  const std::string quoted = fmt::format("\"{}\"", printable(name));
  const std::string own = split(theirs.required_settings, '\n').front();
  if (own == "network.job_name=" + quoted) return std::nullopt;
  return fmt::format(
      "its network.job_name differs from the job's ({}, against {}); give every task the same "
      "config",
      own.substr(own.find('=') + 1), quoted);
}

std::string differing_settings(const std::string& theirs, const std::string& chiefs) {
  if (theirs.empty() || theirs == chiefs) return {};
  std::vector<std::string> given = split(theirs, '\n');
  std::vector<std::string> wanted = split(chiefs, '\n');
  given.pop_back();  // Empty, or cut short.
  wanted.pop_back();
  std::vector<std::string> differences;
  for (const std::string& line : given) {
    const std::string key = line.substr(0, line.find('=') + 1);
    const auto other = std::find_if(wanted.begin(), wanted.end(),
                                    [&](const std::string& each) { return each.starts_with(key); });
    if (other != wanted.end() && *other != line)
      differences.push_back(fmt::format("{} (not {})", line, other->substr(key.size())));
  }
  return join(differences);
}

std::optional<std::string> wrong_job(const protocol::JobShape& theirs,
                                     const protocol::JobShape& job) {
  if (auto problem = wrong_server(theirs, job.shard_index, job.shard_count)) return problem;
  if (theirs.required_settings != job.required_settings) {
    const std::vector<std::string> given = split(theirs.required_settings, '\n');
    const std::vector<std::string> wanted = split(job.required_settings, '\n');
    const auto [own, jobs] =
        std::mismatch(given.begin(), given.end(), wanted.begin(), wanted.end());
    if (own == given.end() || jobs == wanted.end()) return "it is from another kind of job";
    const std::size_t mark = own->find('=');
    return fmt::format(
        "its {} differs from the job's ({}, against {}); give every task the same config",
        own->substr(0, mark), own->substr(mark + 1), jobs->substr(jobs->find('=') + 1));
  }
  if (theirs.trainers != job.trainers && theirs.trainers != 0 && job.trainers != 0) {
    return fmt::format("its cluster has {} workers, but the job's has {}; give every task the same",
                       theirs.trainers, job.trainers);
  }
  if (theirs.frozen_size != job.frozen_size) return "it has frozen other weights than the job has";
  if (theirs.shard_size == job.shard_size) return std::nullopt;
  return fmt::format("it has {} weights for this server, but the job has {}", theirs.shard_size,
                     job.shard_size);
}

}  // namespace easgd::ps
