#include "data/pipe_input.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>

#include "easgd/base/text.h"

namespace easgd {
namespace {

PipeInput* current_pipe = nullptr;

}  // namespace

class PipeInput::View final : public RandomFile {
 public:
  std::uint64_t size() const override { return UINT64_MAX; }
  std::size_t read(std::uint64_t offset, void* out, std::size_t count) override {
    return current_pipe->read(offset, static_cast<char*>(out), count);
  }
};

PipeInput::PipeInput(const std::string& pipe)
    : name_(pipe == "-" ? "standard input" : pipe),
      pipe_(pipe == "-" ? ::dup(STDIN_FILENO) : ::open(pipe.c_str(), O_RDONLY | O_CLOEXEC)),
      head_(scratch_file()),
      path_(path_of(head_)) {
  char first = 0;
  if (take(&first, 1) == 0) throw InputError(name_ + " is empty");
  current_pipe = this;
}

PipeInput::~PipeInput() { current_pipe = nullptr; }

void PipeInput::drain() {
  most_kept_ = UINT64_MAX;
  for (std::string block(1 << 20, 0); take(block.data(), block.size()) > 0;) {
  }
}

std::unique_ptr<RandomFile> PipeInput::open(const std::string& path) {
  return current_pipe != nullptr && path == current_pipe->path_ ? std::make_unique<View>()
                                                                : open_file(path);
}

std::size_t PipeInput::read(std::uint64_t offset, char* out, std::size_t count) {
  const std::size_t got = offset < kept_ ? open_file(path_)->read(offset, out, count) : 0;
  if (got == count) return got;
  if (offset + got != taken_)
    throw InputError(name_ + " would have to be read twice; save it as a file");
  return got + take(out + got, count - got);
}

std::size_t PipeInput::take(char* out, std::size_t count) {
  std::size_t got = 0;
  while (got < count) {
    const ssize_t more = ::read(pipe_.get(), out + got, count - got);
    if (more == 0) break;
    if (more > 0) got += more;
    if (more < 0 && errno != EINTR)
      throw InputError(fmt::format("cannot read {}: {}", name_, describe_errno(errno)));
  }
  taken_ += got;
  if (kept_ < most_kept_) {
    write_all(head_, {out, got}, "a copy of " + name_ + " in TMPDIR");
    kept_ = taken_;
  }
  return got;
}

}  // namespace easgd
