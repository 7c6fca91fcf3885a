#pragma once

#include <functional>
#include <memory>
#include <string>
#include <string_view>

namespace easgd {

/// A file that one host appends to, and that never keeps part of a line or a record.
class AppendedFile {
 public:
  /// It drops what a crash has left after the last newline. A store has no append, so there a
  /// thread writes the whole file every few seconds, for as long as `may_write`. Throws Error.
  static std::unique_ptr<AppendedFile> open(const std::string& path,
                                            std::function<bool()> may_write = {});
  /// Sends what all those in stores still hold, with one attempt each.
  static void flush_all();

  virtual ~AppendedFile() = default;
  /// All of the text or none of it. Throws Error.
  virtual void append(std::string_view text) = 0;
};

}  // namespace easgd
