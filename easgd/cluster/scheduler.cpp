#include "easgd/cluster/scheduler.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <cstdio>
#include <map>
#include <memory>
#include <numeric>
#include <utility>

#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/cluster/roles.h"

namespace easgd {
namespace {

constexpr int kMostLaunched = kMaxServers + kMaxTrainers;

int count_in(std::string_view text, int least, int most) {
  const auto number = parse_integer(text);
  if (!number || *number < least || *number > most || text.starts_with('-'))
    throw InputError(fmt::format("{} is not a number from {} to {}", in_quotes(text), least, most));
  return static_cast<int>(*number);
}

void check_launch_size(std::size_t count) {
  if (count > kMostLaunched)
    throw InputError(fmt::format("a job may have {} tasks at most", kMostLaunched));
}

/// `08-10,12`. A range is as wide as its lower bound.
std::vector<std::string> expand_ranges(std::string_view ranges) {
  std::vector<std::string> numbers;
  for (const std::string& range : split(ranges, ',')) {
    const std::vector<std::string> ends = split(range, '-');
    if (ends.size() > 2) throw InputError(in_quotes(range) + " is not a range");
    const int low = count_in(ends.front(), 0, 1 << 30);
    const int high = count_in(ends.back(), low, 1 << 30);
    check_launch_size(numbers.size() + (high - low) + 1);
    for (int number = low; number <= high; ++number)
      numbers.push_back(fmt::format("{:0{}}", number, ends.front().size()));
  }
  return numbers;
}

template <class Read>
auto read_variable(const char* name, const Read& read) {
  const auto text = environment(name);
  if (!text) throw InputError(fmt::format("the scheduler's environment lacks {}", name));
  try {
    return read(*text);
  } catch (const InputError& failure) {
    throw InputError(fmt::format("{}: {}", name, failure.what()));
  }
}

int count_variable(const char* name, int least, int most) {
  return read_variable(name, [&](const std::string& text) { return count_in(text, least, most); });
}

/// This process among those that were started together.
struct Launched {
  std::string by;
  int rank = 0;
  std::optional<int> size;
  std::vector<std::string> hosts;  ///< None if the scheduler does not name them.
  std::vector<int> counts;         ///< Of tasks, on each.
  std::size_t host = 0;
  int slot = 0;  ///< Among the tasks of its host.
};

/// A node's name in Slurm need not be a host's. Where `scontrol` cannot say, it is taken for one.
std::vector<std::string> node_addresses(const std::string& list) {
  std::vector<std::string> names = expand_hosts(list);
  if (!environment("SLURMD_NODENAME")) return names;
  const std::unique_ptr<FILE, int (*)(FILE*)> output(
      // NOLINTNEXTLINE(bugprone-command-processor): The shell quotes the one word that varies.
      ::popen(R"(scontrol --oneliner show node "$SLURM_STEP_NODELIST" 2>/dev/null)", "re"),
      ::pclose);
  std::map<std::string, std::string> addresses;
  std::string node;
  std::array<char, 1024> word{};
  while (output && std::fscanf(output.get(), "%1023s", word.data()) == 1) {
    const std::string_view text = word.data();
    if (text.starts_with("NodeName=")) node = text.substr(text.find('=') + 1);
    if (text.starts_with("NodeAddr=")) addresses.emplace(node, text.substr(text.find('=') + 1));
  }
  for (std::string& name : names) {
    if (const auto found = addresses.find(name); found != addresses.end()) name = found->second;
    if (name.find(':') != std::string::npos) name = fmt::format("[{}]", name);
  }
  return names;
}

Launched by_slurm(int size) {
  Launched launched{"Slurm", count_variable("SLURM_PROCID", 0, size - 1), size,
                    read_variable("SLURM_STEP_NODELIST", node_addresses),
                    read_variable("SLURM_STEP_TASKS_PER_NODE", expand_task_counts)};
  const std::vector<int>& counts = launched.counts;
  if (counts.size() != launched.hosts.size() ||
      std::accumulate(counts.begin(), counts.end(), 0) != size) {
    throw InputError(fmt::format(
        "SLURM_STEP_TASKS_PER_NODE does not deal {} tasks to the {} hosts of SLURM_STEP_NODELIST",
        size, launched.hosts.size()));
  }
  // These two hold under any --distribution. Ranks alone are taken to fill one host after another.
  if (environment("SLURM_NODEID") && environment("SLURM_LOCALID")) {
    launched.host = count_variable("SLURM_NODEID", 0, static_cast<int>(counts.size()) - 1);
    launched.slot = count_variable("SLURM_LOCALID", 0, counts[launched.host] - 1);
    return launched;
  }
  for (launched.slot = launched.rank; launched.slot >= counts[launched.host]; ++launched.host)
    launched.slot -= counts[launched.host];
  return launched;
}

Launched by_mpi(int size, const char* rank, const char* local_size) {
  Launched launched{"MPI", count_variable(rank, 0, size - 1), size};
  if (parse_integer(environment(local_size).value_or("")) == size) {
    launched.hosts = {"127.0.0.1"};
    launched.counts = {size};
    launched.slot = launched.rank;
  }
  return launched;
}

std::optional<Launched> find_launch(const Placing& placing) {
  const auto size = [](const char* name) {
    return environment(name) ? count_variable(name, 1, kMostLaunched) : 0;
  };
  // An MPI launcher in an allocation starts its helpers with srun, and its ranks inherit their
  // variables. srun may also set PMI's itself.
  if (const int ranks = size("OMPI_COMM_WORLD_SIZE"); ranks > 1)
    return by_mpi(ranks, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE");
  const int steps = size("SLURM_STEP_NUM_TASKS");
  if (const int ranks = size("PMI_SIZE"); ranks > 1 && ranks != steps)
    return by_mpi(ranks, "PMI_RANK", "MPI_LOCALNRANKS");
  if (steps > (placing.has_servers_beside ? 0 : 1)) return by_slurm(steps);
  if (!environment("JOB_COMPLETION_INDEX")) return std::nullopt;
  return Launched{"an Indexed Job", count_variable("JOB_COMPLETION_INDEX", 0, kMostLaunched)};
}

/// Each host's first task comes before any host's second, so that servers do not share a link.
void lay_out(const Launched& launched, const Placing& placing, ClusterDescription& described) {
  const int own_servers = placing.has_servers_beside ? 0 : placing.servers;
  if (own_servers >= launched.size) {
    throw InputError(fmt::format("--ps {} leaves no worker among the {} tasks that {} has started",
                                 placing.servers, launched.size.value_or(0), launched.by));
  }
  std::vector<Address> servers;
  std::vector<Address> workers;
  const int slots = *std::max_element(launched.counts.begin(), launched.counts.end());
  for (int slot = 0; slot < slots; ++slot) {
    for (std::size_t host = 0; host < launched.hosts.size(); ++host) {
      if (slot >= launched.counts[host]) continue;
      const bool serves = std::ssize(servers) < own_servers;
      std::vector<Address>& job = serves ? servers : workers;
      if (host == launched.host && slot == launched.slot && !described.task)
        described.task = {serves ? "ps" : "worker", static_cast<int>(job.size())};
      job.push_back(
          Address::parse(fmt::format("{}:{}", launched.hosts[host], placing.first_port + slot)));
    }
  }
  std::map<std::string, int> served;
  for (int index = own_servers; index < placing.servers; ++index) {
    const int worker = index % static_cast<int>(workers.size());
    const std::string& host = workers[worker].host;
    const int port = placing.first_port + slots + served[host]++;
    if (port > UINT16_MAX) throw InputError("--port leaves too few ports for the servers");
    servers.push_back({host, static_cast<std::uint16_t>(port)});
    if (described.task == Task{"worker", worker}) described.servers_beside.push_back({"ps", index});
  }
  if (!servers.empty()) described.cluster.add_job("ps", servers);
  described.cluster.add_job("worker", workers);
}

Task task_in(const ClusterSpec& cluster, const Launched& launched, const Placing& placing) {
  const auto fits = [&](const std::vector<Task>& tasks) {
    return !launched.size || *launched.size == std::ssize(tasks);
  };
  const std::vector<Task> of_job = cluster.tasks(placing.job);
  if (!placing.job.empty() && fits(of_job)) return {placing.job, launched.rank};
  if (placing.job_is_named && of_job.size() <= 1) return {placing.job, 0};
  std::vector<Task> all;
  for (const std::string& job : cluster.jobs()) {
    for (const Task& task : cluster.tasks(job)) all.push_back(task);
  }
  if (!placing.job_is_named && fits(all) && launched.rank < std::ssize(all))
    return all[launched.rank];
  throw InputError(fmt::format(
      "{} has started {} tasks, but the cluster lists {}; make them agree, or pass --task-index",
      launched.by,
      launched.size ? std::to_string(*launched.size) : fmt::format("over {}", launched.rank),
      (placing.job_is_named ? of_job : all).size()));
}

}  // namespace

std::vector<std::string> expand_hosts(std::string_view list) {
  std::vector<std::string> hosts;
  std::vector<std::string> begun{""};
  while (true) {
    const std::size_t mark = list.find_first_of("[,");
    for (std::string& host : begun) host += list.substr(0, mark);
    if (mark != std::string_view::npos && list[mark] == '[') {
      const std::size_t end = list.find(']', mark);
      if (end == std::string_view::npos) throw InputError("a bracket is not closed");
      const std::vector<std::string> numbers = expand_ranges(list.substr(mark + 1, end - mark - 1));
      check_launch_size(begun.size() * numbers.size());
      for (const std::string& start : std::exchange(begun, {})) {
        for (const std::string& number : numbers) begun.push_back(start + number);
      }
      list.remove_prefix(end + 1);
      continue;
    }
    if (begun.front().empty()) throw InputError("a host has no name");
    hosts.insert(hosts.end(), begun.begin(), begun.end());
    check_launch_size(hosts.size());
    if (mark == std::string_view::npos) return hosts;
    list.remove_prefix(mark + 1);
    begun = {""};
  }
}

std::vector<int> expand_task_counts(std::string_view list) {
  std::vector<int> counts;
  for (const std::string& item : split(list, ',')) {
    const std::size_t mark = item.ends_with(')') ? item.find("(x") : std::string::npos;
    const int times =
        mark == std::string::npos
            ? 1
            : count_in(item.substr(mark + 2, item.size() - mark - 3), 1, kMostLaunched);
    counts.insert(counts.end(), times, count_in(item.substr(0, mark), 0, kMostLaunched));
    check_launch_size(counts.size());
  }
  return counts;
}

bool ask_scheduler(const Placing& placing, ClusterDescription& described) {
  const bool has_cluster = described.partial || !described.cluster.empty();
  if (has_cluster && described.task) return false;
  const std::optional<Launched> launched = find_launch(placing);
  if (!launched) return false;
  if (has_cluster) {
    described.task = task_in(described.cluster, *launched, placing);
  } else if (!launched->hosts.empty()) {
    lay_out(*launched, placing, described);
  } else if (launched->size || launched->rank > 0) {
    throw InputError(fmt::format(
        "{} has started this task among others, but does not say where they are, so each would "
        "train alone; add `cluster` to the config, or set TF_CONFIG",
        launched->by));
  }
  return !described.cluster.empty();
}

}  // namespace easgd
