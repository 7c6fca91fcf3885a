#include "easgd/transport/secret.h"

#include <fcntl.h>
#include <fmt/format.h>
#include <unistd.h>
#include <zmq.h>

#include <array>
#include <charconv>

#include "easgd/base/file.h"
#include "easgd/base/object_store.h"
#include "easgd/base/process.h"
#include "easgd/base/text.h"
#include "easgd/base/text_decoder.h"

namespace easgd {
namespace {

using Key = std::array<std::uint8_t, 32>;
using KeyText = std::array<char, 41>;

[[noreturn]] void lack_curve() {
  throw InputError("this system's ZeroMQ was built without CURVE, so it cannot use a job secret");
}

}  // namespace

Secret Secret::find(const std::optional<std::string>& file) {
  if (file) return parse(TextDecoder(*file).decode(read_file(*file, 4096), true), *file);
  const auto text = environment("EASGD_SECRET");
  return text ? parse(*text, "EASGD_SECRET") : Secret();
}

Secret Secret::parse(const std::string& text, const std::string& place) {
  const std::string digits = trimmed(text);
  Key key{};
  bool good = digits.size() == 2 * key.size();
  for (std::size_t i = 0; good && i < key.size(); ++i) {
    const char* pair = &digits[2 * i];
    good = std::from_chars(pair, pair + 2, key[i], 16).ptr == pair + 2;
  }
  if (!good) {
    throw InputError(
        place +
        " is not a job secret, which is 64 hexadecimal digits; make one with `easgd keygen`");
  }
  KeyText secret_key{};
  KeyText public_key{};
  zmq_z85_encode(secret_key.data(), key.data(), key.size());
  if (zmq_curve_public(public_key.data(), secret_key.data()) != 0) lack_curve();
  Secret made;
  made.secret_key_ = secret_key.data();
  made.public_key_ = public_key.data();
  return made;
}

std::string Secret::generate() {
  KeyText secret_key{};
  KeyText public_key{};
  if (zmq_curve_keypair(public_key.data(), secret_key.data()) != 0) lack_curve();
  Key key{};
  zmq_z85_decode(key.data(), secret_key.data());
  std::string digits;
  for (const std::uint8_t byte : key) digits += fmt::format("{:02x}", byte);
  return digits;
}

void write_secret(const std::string& path) {
  const std::string line = Secret::generate() + "\n";
  require_local(path, "a new secret");
  const Descriptor file(::open(path.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0600));
  if (!file || ::write(file.get(), line.data(), line.size()) != std::ssize(line)) {
    throw InputError(
        fmt::format("cannot write {}: {}{}", path, describe_errno(errno),
                    errno == EEXIST ? "; a job may depend on it, so name another" : ""));
  }
}

}  // namespace easgd
