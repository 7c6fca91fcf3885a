#pragma once

#include <memory>
#include <string>

#include "easgd/base/file.h"

namespace easgd {

/// Lets readers, which look at a file's start more than once, stream a pipe. Its first 64 MiB are
/// kept in a file, and the rest can be read once. A process has one at a time.
class PipeInput {
 public:
  /// Throws InputError.
  explicit PipeInput(const std::string& pipe);
  PipeInput(const PipeInput&) = delete;
  PipeInput& operator=(const PipeInput&) = delete;
  ~PipeInput();

  /// That file's. A ByteStream on it gives the whole pipe.
  const std::string& path() const { return path_; }
  /// Puts all of the pipe in the file, for a format that is not read in order.
  void drain();

  /// As `open_file`, but aware of the pipe.
  static std::unique_ptr<RandomFile> open(const std::string& path);

 private:
  class View;

  std::size_t read(std::uint64_t offset, char* out, std::size_t count);
  /// Fewer only at the end.
  std::size_t take(char* out, std::size_t count);

  std::string name_;
  Descriptor pipe_;
  Descriptor head_;
  std::string path_;
  std::uint64_t most_kept_ = std::uint64_t{64} << 20U;
  std::uint64_t kept_ = 0;
  std::uint64_t taken_ = 0;
};

}  // namespace easgd
