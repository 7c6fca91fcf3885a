#include "cli/children.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <csignal>
#include <cstring>
#include <ctime>
#include <filesystem>

#include "easgd/base/text.h"
#include "easgd/error.h"

namespace easgd::cli {

std::string program_path(const std::string& program) {
  std::string path = std::filesystem::read_symlink("/proc/self/exe").replace_filename(program);
  if (::access(path.c_str(), X_OK) == 0) return path;
  throw Error(
      fmt::format("cannot run {}: {}; it belongs beside easgd", path, describe_errno(errno)));
}

void become(const Launch& launch) {
  for (const std::string& variable : launch.environment) {
    const std::size_t equals = variable.find('=');
    ::setenv(variable.substr(0, equals).c_str(), variable.c_str() + equals + 1, 1);
  }
  std::vector<const char*> argv;
  for (const std::string& argument : launch.command) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  ::execvp(argv.front(), const_cast<char* const*>(argv.data()));
  throw Error(fmt::format("cannot run {}: {}", launch.command.front(), describe_errno(errno)));
}

std::vector<std::string> passed_on(const Flags& flags, const std::vector<Flag>& which) {
  std::vector<std::string> arguments;
  for (const Flag& flag : which) {
    if (flag.value.empty() && flags.has(flag.name)) arguments.push_back("--" + flag.name);
    if (flag.value.empty()) continue;
    for (const std::string& value : flags.texts(flag.name))
      arguments.push_back("--" + flag.name + "=" + value);
  }
  return arguments;
}

// If it was inherited as ignored, exits could not be collected.
Children::Children() { std::signal(SIGCHLD, SIG_DFL); }

Children::~Children() {
  signal_all(SIGKILL);
  for (const Child& child : running_) ::waitpid(child.id, nullptr, 0);
}

void Children::start(const Launch& launch) {
  std::vector<const char*> argv;
  for (const std::string& argument : launch.command) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  std::vector<const char*> variables;
  for (const std::string& each : launch.environment) variables.push_back(each.c_str());
  for (char** ours = environ; *ours != nullptr; ++ours) {
    const std::string_view name(*ours, std::strcspn(*ours, "=") + 1);
    if (std::none_of(launch.environment.begin(), launch.environment.end(),
                     [&](const std::string& each) { return each.starts_with(name); }))
      variables.push_back(*ours);
  }
  variables.push_back(nullptr);

  Child child{launch.name};
  std::array<Descriptor, 2> write_ends;
  for (std::size_t stream = 0; stream < write_ends.size(); ++stream) {
    std::array<int, 2> ends{};
    if (::pipe2(ends.data(), O_CLOEXEC) != 0)
      throw Error("cannot make a pipe: " + describe_errno(errno));
    child.outputs.at(stream).pipe = Descriptor(ends[0]);
    write_ends.at(stream) = Descriptor(ends[1]);
    ::fcntl(ends[0], F_SETFL, O_NONBLOCK);
  }

  // Until exec, a signal would reach the launcher's handler in the child, and be lost.
  sigset_t all;
  sigset_t before;
  ::sigfillset(&all);
  ::pthread_sigmask(SIG_SETMASK, &all, &before);
  const pid_t launcher = ::getpid();
  const pid_t id = ::fork();
  const int cause = errno;
  if (id == 0) {
    for (const int number : {SIGINT, SIGTERM}) std::signal(number, SIG_DFL);
    ::prctl(PR_SET_PDEATHSIG, SIGTERM);
    if (::getppid() != launcher) ::_exit(1);
    ::dup2(write_ends.at(launch.prints_to_errors ? 1 : 0).get(), STDOUT_FILENO);
    ::dup2(write_ends[1].get(), STDERR_FILENO);
    if (launch.socket >= 0) ::fcntl(launch.socket, F_SETFD, 0);
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (id == 0) {
    ::execvpe(argv.front(), const_cast<char* const*>(argv.data()),
              const_cast<char* const*>(variables.data()));
    ::_exit(127);
  }
  if (id < 0) throw Error(fmt::format("cannot start {}: {}", launch.name, describe_errno(cause)));
  child.id = id;
  running_.push_back(std::move(child));
}

void Children::signal_all(int number) const {
  for (const Child& child : running_) ::kill(child.id, number);
}

double Children::processor_ms() const {
  double total = 0;
  for (const Child& child : running_) {
    clockid_t clock{};
    timespec used{};
    if (::clock_getcpuclockid(child.id, &clock) != 0 || ::clock_gettime(clock, &used) != 0)
      continue;
    total += 1e3 * static_cast<double>(used.tv_sec) + static_cast<double>(used.tv_nsec) / 1e6;
  }
  return total;
}

std::vector<Children::Exit> Children::reap() {
  std::vector<Exit> exits;
  running_.remove_if([&](Child& child) {
    int status = 0;
    if (::waitpid(child.id, &status, WNOHANG) != child.id) return false;
    read_from(child, true);
    exits.push_back({child.name, WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                     WIFSIGNALED(status) ? WTERMSIG(status) : 0});
    return true;
  });
  return exits;
}

void Children::read_from(Child& child, bool to_the_end) {
  constexpr std::size_t kPipeBytes = 65536;
  std::array<char, kPipeBytes> block;
  for (Output& output : child.outputs) {
    const ssize_t count = ::read(output.pipe.get(), block.data(), block.size());
    if (count <= 0 && !to_the_end) continue;
    if (count > 0) output.partial_line.append(block.data(), count);
    std::vector<std::string> lines = split(output.partial_line, '\n');
    const bool is_cut = !lines.back().empty() && (to_the_end || lines.back().size() > kPipeBytes);
    output.partial_line = is_cut ? "" : lines.back();
    if (!is_cut) lines.pop_back();
    for (std::string& line : lines)
      lines_.push_back({child.name, std::move(line), &output == &child.outputs.back()});
  }
}

std::vector<Children::Line> Children::read_lines() {
  for (Child& child : running_) read_from(child, false);
  return std::exchange(lines_, {});
}

}  // namespace easgd::cli
