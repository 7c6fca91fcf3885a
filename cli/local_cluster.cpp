#include "cli/local_cluster.h"

#include <fmt/format.h>
#include <unistd.h>

#include "cli/invitation.h"
#include "cli/script.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/transport/listen.h"

namespace easgd::cli {

bool hides_score_lines(const Job& job) {
  return !job.settings.metrics.print && ::isatty(STDOUT_FILENO) != 0;
}

LocalCluster::LocalCluster(const Flags& flags, const Job& job) : flags_(flags), job_(job) {
  prepare_for_traffic();
  if (flags.has("listen")) {
    servers_ = reception_.emplace(flags, job).servers();
    return;
  }
  for (const auto* tasks : {&job.roles.servers, &job.roles.trainers}) {
    std::vector<Address> addresses;
    while (addresses.size() < tasks->size())
      addresses.push_back(address_of(sockets_.emplace_back(listen_on({"127.0.0.1", 0}))));
    cluster_.add_job(tasks->front().job, addresses);
    if (servers_.empty()) servers_ = addresses;
  }
}

std::size_t LocalCluster::workers() const {
  return reception_ && !reception_->chief_trains() ? 0 : job_.roles.trainers.size();
}

std::optional<std::string> LocalCluster::line_to_paste() const {
  return reception_ ? std::optional(reception_->line_to_paste()) : std::nullopt;
}

std::string LocalCluster::config_file(const RunDirectory& run) const {
  return flags_.command().empty() ? run.config_file() : run.launch_file();
}

std::string LocalCluster::tf_config(const Task& task) const {
  return "TF_CONFIG=" +
         (reception_ ? open_tf_config(servers_, task) : tf_config_of(cluster_, task));
}

Launch LocalCluster::own_launch(const RunDirectory& run, const Task& task) const {
  Launch launch{short_name(task),
                {program_path(task.job == "ps" ? "easgd-ps" : "easgd-worker"), config_file(run),
                 "--quiet", "--run-dir=" + run.path(), "--set=network.listen=null",
                 "--job-name=" + task.job, fmt::format("--task-index={}", task.index)}};
  for (const std::string& name : cluster_.jobs())
    launch.command.push_back(
        fmt::format("--{}-hosts={}", name, join(addresses_of(cluster_, name), ",")));
  if (reception_) launch.environment.push_back(tf_config(task));
  if (hides_score_lines(job_)) launch.command.emplace_back("--set=metrics.print=false");
  if (job_.accepts_changes) launch.command.emplace_back("--resume");
  return launch;
}

Launch LocalCluster::trainer_launch(const RunDirectory& run, const Task& task,
                                    std::size_t rank) const {
  if (!flags_.command().empty()) {
    Launch launch{short_name(task), flags_.command()};
    launch.environment = script_environment(job_, run.launch_file());
    launch.environment.push_back(tf_config(task));
    launch.is_foreign = launch.is_awaited = true;
    launch.rank = rank;
    return launch;
  }
  Launch launch = own_launch(run, task);
  launch.is_awaited = rank == 0;
  if (!reception_) return launch;
  launch.command.push_back(fmt::format("--set=train.threads={}", job_.threads()));
  if (rank < gpus_.size() && job_.settings.train.devices.size() < 2)
    launch.command.push_back(fmt::format("--set=train.device=/gpu:{}", gpus_[rank]));
  return launch;
}

std::vector<Launch> LocalCluster::launches(const RunDirectory& run) {
  std::vector<Launch> all;
  for (const Task& task : job_.roles.servers) {
    Launch& server = all.emplace_back(own_launch(run, task));
    server.socket = (reception_ ? reception_->sockets() : sockets_)[task.index].get();
    server.command.push_back(fmt::format("--listen-fd={}", server.socket));
  }
  if (reception_) {
    reception_->provide_secret(run);
    for (const std::string& argument : reception_->door_arguments(config_file(run)))
      all.front().command.push_back(argument);
  } else {
    std::remove(run.secret_file().c_str());
  }
  std::size_t rank = 0;
  for (const Task& task : reception_ ? reception_->local_tasks() : job_.roles.trainers)
    all.push_back(trainer_launch(run, task, rank++));
  return all;
}

}  // namespace easgd::cli
