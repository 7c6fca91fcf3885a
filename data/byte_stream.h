#pragma once

#include <memory>
#include <string>

#include "easgd/base/random_file.h"

struct z_stream_s;

namespace easgd {

/// A file read from start to end. Its content tells whether it is compressed, with gzip or zlib.
/// Every failure is an InputError that names it, or a StoreFailure.
class ByteStream {
 public:
  explicit ByteStream(std::string path);

  /// Fewer than `count` only at the end.
  std::size_t read(void* into, std::size_t count);
  /// Up to `count` bytes. Memory grows with what the file holds, not with what is asked for.
  std::string read(std::size_t count);
  const std::string& path() const { return path_; }

 private:
  /// Reads on in the file, after what is unread. False at its end.
  bool refill();
  /// Decompresses into `plain_`. False at the end.
  bool inflate_more();

  std::string path_;
  std::unique_ptr<RandomFile> file_;
  std::uint64_t offset_ = 0;
  std::string stored_;
  std::size_t stored_used_ = 0;
  std::shared_ptr<z_stream_s> inflater_;  ///< Null for a plain file.
  bool is_gzip_ = false;
  bool is_between_streams_ = false;
  std::string plain_;
  std::size_t plain_used_ = 0;
};

}  // namespace easgd
