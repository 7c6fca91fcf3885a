#include "cli/children.h"

#include <fcntl.h>
#include <fmt/core.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <csignal>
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

Children::Children() {
  std::array<int, 2> ends{};
  if (::pipe2(ends.data(), O_CLOEXEC) != 0)
    throw Error("cannot make a pipe: " + describe_errno(errno));
  output_ = Descriptor(ends[0]);
  output_for_children_ = Descriptor(ends[1]);
  ::fcntl(output_.get(), F_SETFL, O_NONBLOCK);
  std::signal(SIGCHLD, SIG_DFL);  // If it was inherited as ignored, exits could not be collected.
}

Children::~Children() {
  signal_all(SIGKILL);
  for (const Child& child : running_) ::waitpid(child.id, nullptr, 0);
}

void Children::start(const std::string& name, const std::string& program,
                     const std::vector<std::string>& arguments, int socket) {
  const std::string path = program_path(program);
  std::vector<const char*> argv{path.c_str()};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  argv.push_back(nullptr);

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
    ::dup2(output_for_children_.get(), STDOUT_FILENO);
    ::dup2(output_for_children_.get(), STDERR_FILENO);
    if (socket >= 0) ::fcntl(socket, F_SETFD, 0);
  }
  ::pthread_sigmask(SIG_SETMASK, &before, nullptr);
  if (id == 0) {
    ::execv(path.c_str(), const_cast<char* const*>(argv.data()));
    ::_exit(127);
  }
  if (id < 0) throw Error(fmt::format("cannot start {}: {}", name, describe_errno(cause)));
  running_.push_back({name, id});
}

void Children::signal_all(int number) const {
  for (const Child& child : running_) ::kill(child.id, number);
}

std::vector<Children::Exit> Children::reap() {
  std::vector<Exit> exits;
  std::erase_if(running_, [&](const Child& child) {
    int status = 0;
    if (::waitpid(child.id, &status, WNOHANG) != child.id) return false;
    exits.push_back({child.name, WIFEXITED(status) ? WEXITSTATUS(status) : 0,
                     WIFSIGNALED(status) ? WTERMSIG(status) : 0});
    return true;
  });
  return exits;
}

std::vector<std::string> Children::read_lines() {
  std::array<char, 65536> block{};
  const ssize_t count = ::read(output_.get(), block.data(), block.size());
  if (count > 0) partial_line_.append(block.data(), count);
  std::vector<std::string> lines = split(partial_line_, '\n');
  partial_line_ = lines.back();
  lines.pop_back();
  return lines;
}

}  // namespace easgd::cli
