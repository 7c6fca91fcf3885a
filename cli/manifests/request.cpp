#include "cli/manifests/request.h"

#include <fmt/format.h>

#include <algorithm>
#include <cctype>
#include <filesystem>
#include <map>

#include "cli/invitation.h"
#include "cli/script.h"
#include "easgd/base/log.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"
#include "easgd/config/document.h"
#include "easgd/job/command_line.h"

namespace easgd::cli {
namespace {

/// What Kubernetes leaves of 63 letters, after a Katib trial's, a role's and a pod's suffixes.
constexpr std::size_t kLongestName = 32;
constexpr std::size_t kServerOverheadBytes = std::size_t{160} << 20U;

/// The targets that a flag is for, if not all.
const std::map<std::string, std::string>& flag_targets() {
  static const std::string jobs = "jobs jobset trainjob ";
  static const std::string training = jobs + "tfjob katib ";
  static const std::string pods = training + "serve ";
  static const std::map<std::string, std::string> targets{{"image", pods},
                                                          {"namespace", pods},
                                                          {"claim", pods},
                                                          {"mount", pods},
                                                          {"env-from", pods},
                                                          {"service-account", pods},
                                                          {"secret", training},
                                                          {"storage", training},
                                                          {"tensorboard", training},
                                                          {"evaluator", jobs + "tfjob "},
                                                          {"scalable", jobs + "tfjob "},
                                                          {"max-restarts", jobs + "katib "},
                                                          {"vary", "katib "},
                                                          {"trial", "katib "},
                                                          {"time", "slurm "}};
  return targets;
}

bool is_for(const std::string& flag, const std::string& target) {
  return flag_targets().at(flag).find(target + " ") != std::string::npos;
}

std::string read_target(const Flags& flags) {
  const std::vector<std::string> targets{"tfjob",    "jobs",  "slurm", "jobset",
                                         "trainjob", "katib", "serve"};
  std::string target = lower_case(flags.text("for").value_or(""));
  if (std::count(targets.begin(), targets.end(), target) == 0)
    throw InputError("say what the manifest is --for: " + join(targets));
  for (const auto& each : flag_targets()) {
    const std::string& flag = each.first;
    // One command line may then serve every target.
    if (flags.has(flag) && !is_for(flag, target))
      log::warning(fmt::format("--{} means nothing --for {}", flag, target));
  }
  return target;
}

std::string name_from(const std::string& file) {
  std::string name;
  for (const unsigned char letter : lower_case(std::filesystem::path(file).stem().string())) {
    if (std::islower(letter) != 0 || (std::isdigit(letter) != 0 && !name.empty())) {
      name += static_cast<char>(letter);
    } else if (!name.empty() && name.back() != '-') {
      name += '-';
    }
  }
  name.resize(std::min(name.size(), kLongestName));
  if (name.ends_with('-')) name.pop_back();
  return name.empty() ? "easgd" : name;
}

/// Gives why the model cannot be made on this machine, or else hands it to `use`.
std::optional<std::string> with_model(const Job& planned, bool is_open,
                                      const std::function<void(worker::ConfiguredTraining&)>& use) {
  Job job = planned;
  job.settings.placement.allow_soft_placement = true;  // The GPUs are elsewhere.
  job.settings.run_dir.reset();
  job.roles.is_open = is_open;
  const store::Impatient impatient;
  try {
    worker::ConfiguredTraining training(job, Registries::built_in());
    use(training);
    return std::nullopt;
  } catch (const InputError& failure) {
    std::string why = failure.what();
    if (why.find(describe_errno(ENOENT)) == std::string::npos &&
        why.find("no file matches") == std::string::npos)
      throw;
    return why;
  } catch (const StoreFailure& failure) {
    return failure.what();
  }
}

void check_model(const Job& job, ManifestRequest& request) {
  const auto why = with_model(job, request.is_scalable, [&](worker::ConfiguredTraining& training) {
    request.lacks_eval = !training.data().has_eval();
    training.count_ids(true);
    std::size_t largest = 0;
    for (std::size_t shard = 0; shard < training.layout().shard_count(); ++shard)
      largest = std::max(largest, training.server_bytes(shard));
    request.server_bytes = largest + kServerOverheadBytes;
    for (const std::string& line : warnings_of(training)) log::warning(line);
  });
  if (why) log::warning("the model, data and optimizer cannot be checked on this machine: " + *why);
}

/// Of torchrun, which may also be told to start one for each GPU or core.
int processes_of(const ManifestRequest& request) {
  if (!launches_a_group(request.command)) return 1;
  const std::vector<std::string> words = split(join(request.command, "="), '=');
  const auto flag = std::ranges::find_if(
      words, [](const std::string& word) { return matches(word, "--nproc([-_]per[-_]node)?"); });
  if (words.end() - flag < 2) return 1;
  const int each = request.gpus > 0 && flag[1] != "cpu" ? request.gpus : request.cpus;
  return static_cast<int>(std::clamp<std::int64_t>(parse_integer(flag[1]).value_or(each), 1, 1024));
}

int read_gpus(const Flags& flags, const TrainSettings& train) {
  const auto listed = static_cast<int>(
      std::count_if(train.devices.begin(), train.devices.end(),
                    [](const DeviceSpec& device) { return device.device_type == "GPU"; }));
  int needed = listed;
  for (const DeviceSpec& device : train.devices) {
    if (device.device_type == "GPU") needed = std::max(needed, device.device_index.value_or(0) + 1);
  }
  const int gpus = flags.integer("gpus", 0, 64).value_or(needed);
  if (gpus < needed) throw InputError(fmt::format("the config's devices need --gpus {}", needed));
  if (const int used = train.devices.empty() ? 1 : listed; gpus > used && flags.command().empty())
    log::warning(fmt::format("a worker would use {} of its {} GPUs; list them in train.devices",
                             used, gpus));
  return gpus;
}

}  // namespace

void check_variant(const ManifestRequest& request, Options config) {
  const Job job = local_job({request.servers, request.workers}, config, read_cluster(config));
  if (request.command.empty()) {
    with_model(job, request.is_scalable, [](worker::ConfiguredTraining& /*training*/) {});
    return;
  }
  check_is_for_own_loop(config);
  if (!config::flatten(config.section("optimizer").node()).empty())
    config.fail("optimizer", "is the program's own; to pass it values, put them under `script`");
}

std::optional<std::string> matching(const Flags& flags, const std::string& flag,
                                    const std::string& pattern, const std::string& remedy) {
  auto text = flags.text(flag);
  if (text && !matches(*text, pattern))
    throw InputError(fmt::format("--{} cannot be {}; write {}", flag, in_quotes(*text), remedy));
  return text;
}

std::vector<Flag> manifest_flags() {
  std::vector<Flag> flags = with_size_flags(config_flags());
  flags.insert(flags.begin(),
               {"for", "TARGET", "jobs, jobset, trainjob, tfjob, katib, serve or slurm"});
  flags.insert(
      flags.end(),
      {{"name", "NAME", "The job's; by default from the config's file"},
       {"run-dir", "DIR", "The config's by default, or runs/NAME"},
       {"cpus", "N", "For each worker; by default train.threads, or 2"},
       {"gpus", "N", "For each worker; by default those that the config names"},
       {"memory", "SIZE", "For each worker, such as 8Gi"},
       {"time", "LIMIT", "Slurm's, such as 4:00:00; the job then saves and queues again"},
       {"image", "NAME", "easgd:VERSION by default"},
       {"namespace", "NAME", "kubectl's own by default"},
       {"secret", "NAME", "The Secret whose key `secret` is the job's; NAME by default"},
       {"env-from", "NAME", "A Secret with the pods' environment, such as a store's keys"},
       {"service-account", "NAME", "The pods', such as one that may use a store"},
       {"claim", "NAME", "A volume claim that exists, in place of a new one"},
       {"storage", "SIZE", "Of the new claim; 10Gi by default"},
       {"mount", "DIR", "Where the volume is, and relative paths start; /data by default"},
       {"scalable", "", "Lets the number of workers change while the job runs"},
       {"max-restarts", "N", "How often a Job replaces each pod; 20 by default"},
       {"evaluator", "", "Adds an evaluator"},
       {"tensorboard", "", "Adds a TensorBoard"},
       {"trial", "KIND", "For Katib: tfjob (the default), jobset or trainjob"},
       {"vary", "KEY=A,B,C", "For Katib, repeatable; by default periods 1, 4, 16 and 64"}});
  return flags;
}

ManifestRequest read_manifest_request(const Flags& flags) {
  const std::string target = read_target(flags);
  const std::string file = flags.operands().empty() ? "/dev/null" : flags.operand();
  ManifestRequest request{
      .target = target,
      .name =
          matching(flags, "name",
                   fmt::format("[a-z]([a-z0-9-]{{0,{}}}[a-z0-9])?", kLongestName - 2),
                   fmt::format("up to {} small letters, digits and dashes, such as my-job",
                               kLongestName))
              .value_or(name_from(flags.operands().empty() ? script_name(flags.command()) : file)),
      .config =
          config::load(file, target == "slurm" ? std::vector<std::string>() : flags.texts("set")),
      .command = flags.command(),
      .memory = matching(flags, "memory", "[1-9][0-9]{0,6}[MGT]i?", "a size such as 512Mi or 8Gi")};

  Options config = load_config(flags);
  const config::Node* run_dir = config.node().find("run_dir");
  request.run_dir =
      run_dir != nullptr && !run_dir->scalar.empty() ? run_dir->scalar : "runs/" + request.name;
  if (!request.command.empty()) check_is_for_own_loop(config);
  // Under Slurm the workers may hold the shards themselves.
  const auto servers = flags.integer("ps", target == "slurm" ? 0 : 1, kMaxServers);
  const Job job =
      local_job({servers, flags.integer("workers", 1, kMaxTrainers)}, config, read_cluster(config));
  const Settings& settings = job.settings;
  if (target == "slurm") {
    request.run_dir = settings.run_dir.value_or(request.run_dir);
    require_local(request.run_dir, "a Slurm script's run directory");
  }
  request.servers = static_cast<int>(job.cluster.tasks("ps").size());
  request.workers = static_cast<int>(job.roles.trainers.size());
  request.cpus = flags.integer("cpus", 1, 1024).value_or(settings.train.threads.value_or(2));
  request.gpus = read_gpus(flags, settings.train);
  request.processes = processes_of(request);
  request.chief_trains = settings.train.chief_trains;
  request.has_threads = settings.train.threads.has_value();
  request.has_secret = settings.network.secret_file.has_value();
  if (settings.network.emulate)
    log::warning(
        "network.emulate will slow the real network; remove it with --set network.emulate=null");
  const auto applies = [&](const char* flag) { return flags.has(flag) && is_for(flag, target); };
  request.trial = matching(flags, "trial", "tfjob|jobset|trainjob", "tfjob, jobset or trainjob")
                      .value_or(request.trial);
  request.max_restarts = flags.integer("max-restarts", 0, 1 << 20).value_or(20);
  if (applies("max-restarts") && target == "katib" && request.trial == "tfjob")
    log::warning("--max-restarts means nothing for --trial tfjob");
  request.is_scalable = applies("scalable");
  if (request.is_scalable) check_takes_any_workers(job, "--scalable");
  request.has_evaluator = applies("evaluator");
  if (request.has_evaluator && !request.command.empty())
    throw InputError(
        "a program with its own loop has no --evaluator; score the center in a worker");
  if (request.command.empty()) {
    request.lacks_eval = !config.section("data").has("eval");
    check_model(job, request);
  }
  for (const char* key : {"cluster=null", "run_dir=null", "network.listen=null"})
    config::assign(request.config, key);
  return request;
}

}  // namespace easgd::cli
