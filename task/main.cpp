#include <unistd.h>

#include <cstdlib>
#include <filesystem>

#include "easgd/worker.h"

namespace {

/// GNU OpenMP's threads spin for milliseconds by default. Where workers share cores without knowing
/// it, as containers do, that makes steps a hundred times slower. It reads the setting as it is
/// loaded, so the program has to start again; if it cannot, it goes on as it is.
void shorten_spinning(char** argv) {
  if (std::getenv("GOMP_SPINCOUNT") != nullptr || std::getenv("OMP_WAIT_POLICY") != nullptr) return;
  std::error_code failure;
  const auto program = std::filesystem::read_symlink("/proc/self/exe", failure);
  if (!failure && ::setenv("GOMP_SPINCOUNT", "2000", 1) == 0) ::execv(program.c_str(), argv);
}

}  // namespace

int main(int argc, char** argv) {
  shorten_spinning(argv);
  return easgd::worker_main(argc, argv, easgd::Registries::built_in());
}
