#pragma once

#include <optional>
#include <string>

namespace easgd {

/// A job's secret: a Curve25519 key that both ends of every link use. It cannot be printed by
/// accident.
class Secret {
 public:
  /// None; links are then plain.
  Secret() = default;

  /// From the file if one is named, or else from EASGD_SECRET. Throws InputError, whose message
  /// never quotes what was read.
  static Secret find(const std::optional<std::string>& file);
  /// The text of a new one: 64 hexadecimal digits.
  static std::string generate();

  explicit operator bool() const { return !secret_key_.empty(); }
  /// In ZeroMQ's Z85.
  const std::string& secret_key() const { return secret_key_; }
  const std::string& public_key() const { return public_key_; }

 private:
  static Secret parse(const std::string& text, const std::string& place);

  std::string secret_key_;
  std::string public_key_;
};

/// Writes a new secret to a new file that only this user can read. Throws InputError.
void write_secret(const std::string& path);

}  // namespace easgd
