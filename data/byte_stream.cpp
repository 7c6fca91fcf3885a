#include "data/byte_stream.h"

#include <fmt/format.h>
#include <zlib.h>

#include <algorithm>
#include <cstring>
#include <utility>

#include "data/pipe_input.h"
#include "easgd/base/object_store.h"
#include "easgd/base/text.h"
#include "easgd/error.h"
#include "easgd/storage/tfrecord.h"

namespace easgd {
namespace {

constexpr std::size_t kLeastBlockBytes = std::size_t{1} << 16U;
constexpr int kGzipOrZlib = 15 + 32;

std::shared_ptr<z_stream> make_inflater() {
  std::shared_ptr<z_stream> stream(new z_stream{}, [](z_stream* own) {
    inflateEnd(own);
    delete own;
  });
  if (inflateInit2(stream.get(), kGzipOrZlib) != Z_OK) throw std::bad_alloc();
  return stream;
}

/// Takes from `in`, and leaves in `out` what it has made.
int inflate_block(z_stream& stream, std::string_view& in, std::string& out) {
  out.resize(kLeastBlockBytes);
  stream.next_in = reinterpret_cast<Bytef*>(const_cast<char*>(in.data()));
  stream.avail_in = static_cast<uInt>(in.size());
  stream.next_out = reinterpret_cast<Bytef*>(out.data());
  stream.avail_out = static_cast<uInt>(out.size());
  const int code = inflate(&stream, Z_NO_FLUSH);
  in.remove_prefix(in.size() - stream.avail_in);
  out.resize(out.size() - stream.avail_out);
  return code;
}

/// Its header has two bytes, which ordinary text may start with, so the content has to tell.
bool is_zlib(std::string_view start) {
  constexpr std::size_t kEnough = 256;
  if (start.size() < 2 || (start[0] & 0x0f) != Z_DEFLATED) return false;
  const std::size_t size = start.size();
  std::string plain;
  const int code = inflate_block(*make_inflater(), start, plain);
  return code == Z_STREAM_END || (code == Z_OK && (size >= kEnough || plain.size() >= kEnough));
}

/// Null if it is none that we know of.
const char* other_compression(std::string_view start, const std::string& path) {
  using namespace std::string_view_literals;
  if (start.starts_with("BZh") && start.find("1AY&SY") == 4) return "bzip2";
  if (start.starts_with("\xfd"
                        "7zXZ"))
    return "xz";
  if (start.starts_with("\x28\xb5\x2f\xfd")) return "Zstandard";
  if (start.starts_with("\x04\x22\x4d\x18") || path.ends_with(".lz4")) return "LZ4";
  return start.starts_with("\xff\x06\0\0sNaPpY"sv) || path.ends_with(".snappy") ? "Snappy"
                                                                                : nullptr;
}

}  // namespace

ByteStream::ByteStream(std::string path) : path_(std::move(path)), file_(PipeInput::open(path_)) {
  refill();
  // A record's length may look like any of these marks.
  if (starts_as_tfrecord(stored_) || stored_.starts_with("PAR1")) return;
  if (const char* name = other_compression(stored_, path_))
    throw InputError(fmt::format("{} is compressed with {}; unpack it, or use gzip", path_, name));
  is_gzip_ = stored_.starts_with("\x1f\x8b");
  if (is_gzip_ || is_zlib(stored_)) inflater_ = make_inflater();
}

bool ByteStream::refill() {
  // Each of a store's answers takes a round trip, and a reader may want only the start.
  const std::size_t wanted =
      std::clamp<std::uint64_t>(offset_, kLeastBlockBytes, is_url(path_) ? 8U << 20U : 1U << 16U);
  stored_.erase(0, std::exchange(stored_used_, 0));
  const std::size_t had = stored_.size();
  stored_.resize(had + wanted);
  const std::size_t got = file_->read(offset_, &stored_[had], wanted);
  stored_.resize(had + got);
  offset_ += got;
  return got > 0;
}

bool ByteStream::inflate_more() {
  const auto fail = [&](const char* problem) {
    throw InputError(fmt::format("{} {} {} data; copy or download it again", path_, problem,
                                 is_gzip_ ? "gzip" : "zlib"));
  };
  plain_.clear();
  plain_used_ = 0;
  while (plain_.empty()) {
    if (stored_.size() - stored_used_ < 2) refill();
    std::string_view in = std::string_view(stored_).substr(stored_used_);
    if (is_between_streams_) {  // Files may have been joined, or padded with zeros.
      if (in.empty() || in.front() == 0) return false;
      inflateReset(inflater_.get());
    }
    const int code = inflate_block(*inflater_, in, plain_);
    stored_used_ = stored_.size() - in.size();
    is_between_streams_ = code == Z_STREAM_END;
    if (code == Z_BUF_ERROR) fail("is cut short in its");
    if (code != Z_OK && code != Z_STREAM_END) fail("has damaged");
  }
  return true;
}

std::size_t ByteStream::read(void* into, std::size_t count) {
  const std::string& bytes = inflater_ ? plain_ : stored_;
  std::size_t& used = inflater_ ? plain_used_ : stored_used_;
  std::size_t got = 0;
  while (got < count && (used < bytes.size() || (inflater_ ? inflate_more() : refill()))) {
    const std::size_t more = std::min(count - got, bytes.size() - used);
    std::memcpy(static_cast<char*>(into) + got, &bytes[used], more);
    used += more;
    got += more;
  }
  return got;
}

std::string ByteStream::read(std::size_t count) {
  std::string bytes;
  while (bytes.size() < count) {
    const std::size_t had = bytes.size();
    const std::size_t wanted =
        std::min(count - had, std::clamp<std::size_t>(had, 1 << 16, 1 << 24));
    bytes.resize(had + wanted);
    bytes.resize(had + read(&bytes[had], wanted));
    if (bytes.size() < had + wanted) break;
  }
  return bytes;
}

}  // namespace easgd
