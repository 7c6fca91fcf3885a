#include "easgd/worker.h"

int main(int argc, char** argv) {
  return easgd::worker_main(argc, argv, easgd::Registries::built_in());
}
