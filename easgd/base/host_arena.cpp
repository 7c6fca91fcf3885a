#include "easgd/base/host_arena.h"

#include <fcntl.h>
#include <sys/mman.h>

#include <chrono>

#include "easgd/base/file.h"

namespace easgd {

HostArena::HostArena(std::size_t size, const std::string& spill_folder) {
  constexpr std::size_t kLeastSpilledBytes = std::size_t{128} << 20U;
  if (size == 0) return;
  const std::size_t bytes = size * sizeof(float);
  const Descriptor file(bytes >= kLeastSpilledBytes
                            ? ::open(spill_folder.c_str(), O_TMPFILE | O_RDWR | O_CLOEXEC, 0600)
                            : -1);
  // Its blocks are taken now, since a write to a mapping cannot report a full disk.
  const bool spills = file && ::fallocate(file.get(), 0, 0, static_cast<off_t>(bytes)) == 0;
  void* memory = ::mmap(nullptr, bytes, PROT_READ | PROT_WRITE,
                        spills ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                        spills ? file.get() : -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  ::madvise(memory, bytes, MADV_DONTFORK);
  values_ = {static_cast<float*>(memory), size};
  if (!spills) return;
  sweeper_ = std::jthread([memory, bytes](const std::stop_token& stop) {
    for (; !stop.stop_requested(); std::this_thread::sleep_for(std::chrono::milliseconds(10)))
      ::madvise(memory, bytes, MADV_DONTNEED);  // The file keeps the values.
  });
}

HostArena::~HostArena() {
  sweeper_ = {};
  if (!values_.empty()) ::munmap(values_.data(), values_.size_bytes());
}

}  // namespace easgd
